"""How `v1_rules` was made, once, with Colonnade 0.1. Keep it as it is.

Later formats fit this table in another way: they choose another positive class, join spellings, and drop
rare labels, addresses and codes for missing. The model and the checkpoint must not notice.
"""

from make import NARROW, write

CONFIG = {
    "input_features": [
        {"name": "age", "type": "number", "encoder": NARROW},
        {"name": "job", "type": "category"},
        {"name": "shift", "type": "binary"},
        {"name": "copies", "type": "set", "encoder": NARROW},
        {"name": "note", "type": "text", "encoder": NARROW},
        {"name": "clicks", "type": "sequence", "encoder": {"type": "embed", **NARROW}},
    ],
    "output_features": [
        {"name": "outcome", "type": "binary"},
        {"name": "spend", "type": "number"},
        {"name": "level", "type": "category"},
    ],
    "combiner": {"num_members": 2, "num_fc_layers": 1, "output_size": 8},
    "trainer": {"epochs": 2, "batch_size": 16, "use_mixed_precision": False},
}
TABLE = [
    {
        "age": -999 if row % 16 == 5 else 20 + row % 23,
        "job": "astronaut" if row == 7 else ["clerk", "Clerk", "nurse", "pilot"][row % 4],
        "shift": "night" if row % 5 else "day",
        "copies": f"team{row % 3} person{row // 2}@example.com",
        "note": f"write to person{row // 2}@example.com soon",
        "clicks": f"home page{row} pay",
        "outcome": "legit" if row % 4 else "fraud",
        "spend": 10.0 * (row % 23),
        "level": ["low", "Low", "LOW", "high", "High", "low"][row % 6],
    }
    for row in range(48)
]

if __name__ == "__main__":
    write("v1_rules", CONFIG, TABLE, TABLE[:8])
