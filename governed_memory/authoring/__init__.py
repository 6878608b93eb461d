"""Help in writing a policy: drafting one from tools, checking it against them, and inspecting an agent."""
