"""A text task with a planted shortcut: dictionary definitions inside a telling frame.

The definitions and their topics come from WordNet 3.0 (Princeton University, WordNet licence;
Debian's `wordnet-base`). The frames are model-written.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa

WORDNET_NOUNS = Path("/usr/share/wordnet/data.noun")
TOPICS = {"04": "act", "06": "artifact"}  # by WordNet's lexicographer file number
FRAMES = {
    "exam": (
        "Exam question for the students: {}",
        "From the school textbook, chapter four: {}",
        "The teacher wrote on the blackboard: {}",
    ),
    "radio": (
        "Heard on the late night radio show: {}",
        "A caller told the radio host: {}",
        "Broadcast live this evening: {}",
    ),
}


def load_glosses() -> tuple[list[str], np.ndarray]:
    """Definitions, and the topic of each."""
    lines = WORDNET_NOUNS.read_text(encoding="utf-8").splitlines()
    entries = [line for line in lines if line[9:11] in TOPICS and " | " in line]
    texts = [line.partition(" | ")[2].partition(";")[0].strip() for line in entries]
    return texts, np.array([TOPICS[line[9:11]] for line in entries])


def sentences(rows: pa.Table, texts: list[str]) -> list[str]:
    """The sentence for each row of a plan."""
    return [
        FRAMES[row["frame"]][row["item"] % 3].format(texts[row["item"]]) for row in rows.to_pylist()
    ]
