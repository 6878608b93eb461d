"""Text that the default model cannot read."""

import pytest

from governed_memory import GovernedMemory
from integrations_tests.support import JANE, texts


@pytest.mark.parametrize(
    ("stored", "fitting", "unrelated"),
    [("ฉันแพ้ถั่วลิสง", "ถั่วลิสง", "วันนี้ฝนตกหนัก"), ("我对花生过敏", "花生", "明天会下雨吗"), ("🎉🎂", "🎂", "🚗🔧")],
    ids=["Thai", "Chinese", "emoji"],
)
def test_it_is_found_by_its_keywords_and_by_nothing_else(stored, fitting, unrelated):
    with GovernedMemory(":memory:") as memory:
        chat = memory.conversation(JANE)
        chat.write(stored, source="user")
        assert texts(chat.search(fitting, min_score=0.4)) == [stored]
        assert chat.search(unrelated, min_score=0.1) == []
