"""What each floor on relevance keeps of one user's short facts, with the default embedder.

The facts and questions are model-written. Most questions share no word with their fact.
"""

from governed_memory import GovernedMemory, Principal

FACTS = {
    "I am vegetarian": "suggest a dinner",
    "Prefers e-mail": "how to reach her",
    "Works at Acme": "who is her employer",
    "Allergic to peanuts": "can she eat satay",
    "Lives in Lisbon": "what city is home",
    "Has a dog called Rex": "any pets",
    "Drives a Volvo": "what car does she own",
    "Her daughter is six": "does she have kids",
    "Plays the cello": "is she musical",
    "Born on 3 May": "when is her birthday",
    "Is on the Gold plan": "which subscription does she have",
    "Runs every morning": "how does she exercise",
    "Speaks Polish and French": "which languages does she know",
    "Hates window seats": "book a flight",
    "Uses Postgres at work": "which database",
    "Takes coffee black": "order her a drink",
    "Is saving for a house": "financial goals",
    "Supports Arsenal": "favourite football team",
    "Wears size 39 shoes": "buy her boots",
    "Studied law at Leeds": "what is her degree",
}
OFF_TOPIC = [
    "What is the boiling point of ethanol?",
    "Explain quicksort",
    "Who won the battle of Hastings?",
    "How far away is Jupiter?",
    "Integrate x squared",
    "Why do volcanoes erupt?",
    "Summarise Hamlet",
    "How do vaccines work?",
    "What is a quasar?",
    "Fix this null pointer exception",
    "How tall is Everest?",
    "Define inflation",
    "What do bees do in winter?",
    "Convert 30 Celsius to Fahrenheit",
    "Who painted Guernica?",
    "How is glass made?",
    "What causes tides?",
    "Rules of chess castling",
    "Is a whale a fish?",
    "Write a haiku about rain",
]


def main():
    with GovernedMemory(":memory:") as memory:
        chat = memory.conversation(Principal("jane"))
        chat.write_many({"text": fact, "key": str(number)} for number, fact in enumerate(FACTS))
        for floor in (0.15, 0.2, 0.25, 0.3, 0.35, 0.45):
            found = sum(fact in chat.context(question, min_score=floor) for fact, question in FACTS.items())
            empty = sum(not chat.context(question, min_score=floor) for question in OFF_TOPIC)
            print(f"| {floor:.2f} | {found} of {len(FACTS)} | {empty} of {len(OFF_TOPIC)} |")


if __name__ == "__main__":
    main()
