"""Write a made-up table of customers, for trying Colonnade. No row describes a real person.

Usage: python examples/synthetic_customers.py FOLDER
"""

import csv
import datetime
import math
import random
import sys
from pathlib import Path

PLANS = {"basic": 19.0, "plus": 39.0, "premium": 79.0}
REGIONS = ("north", "south", "east", "west")
TODAY = datetime.date(2025, 1, 1)


def customer(number: int, draw: random.Random) -> dict[str, object]:
    plan, months = draw.choice(list(PLANS)), draw.uniform(0, 60)
    calls, autopay = int(draw.expovariate(0.6)), draw.random() < 0.55
    bill = PLANS[plan] * draw.lognormvariate(0, 0.2)
    # New customers leave, and so do those who call often or pay more than their plan's price.
    risk = 3 * math.exp(-months / 12) + 0.8 * calls + 6 * (bill / PLANS[plan] - 1) - 1.2 * autopay - 2.5
    return {
        "customer_id": f"C{number:05}",
        "age": draw.randint(18, 85) if draw.random() > 0.05 else "",
        "region": draw.choice(REGIONS),
        "plan": plan,
        "monthly_bill": f"{bill:.2f}",
        "support_calls": calls,
        "autopay": "yes" if autopay else "no",
        "joined": TODAY - datetime.timedelta(days=round(30.4 * months)),
        "churned": "yes" if draw.random() < 1 / (1 + math.exp(-risk)) else "no",
    }


def main(folder: Path) -> None:
    draw = random.Random(0)
    rows = [customer(number, draw) for number in range(5000)]
    folder.mkdir(parents=True, exist_ok=True)
    for name, own in (("synthetic_train.csv", rows[:4000]), ("synthetic_test.csv", rows[4000:])):
        with (folder / name).open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(own)
        print(f"Wrote {len(own):,} made-up rows to {folder / name}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
