"""Write made-up months of a subscription business, with one row for each customer and month.

Usage: python examples/monthly_customers.py FOLDER

`history.csv` has a year of some customers, and `december.csv` has the last month of the others. In
`january.csv`, their prices have risen, and there is a new plan.
"""

import csv
import sys
from pathlib import Path

import numpy as np

CUSTOMERS = 2_000
HEADER = ["customer", "month", "region", "plan", "age", "bill", "support_calls", "exit_survey", "at_risk"]


def write(path: Path, months: list[str], customers: range, seed: int, later: bool) -> None:
    """Write each customer's months. A customer's own mood shows in no column, as in real tables."""
    traits, random = np.random.default_rng(0), np.random.default_rng(seed)
    regions = traits.choice(["north", "east", "south", "islands"], CUSTOMERS, p=[0.35, 0.3, 0.25, 0.1])
    plans = traits.choice(["basic", "plus", "family"], CUSTOMERS)
    ages, bills = traits.integers(18, 80, CUSTOMERS), traits.normal(45, 12, CUSTOMERS).round(2)
    moods = traits.normal(0, 1.5, CUSTOMERS) * np.where(regions == "islands", 3, 1)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(HEADER)
        for month in months:
            for at in customers:
                plan = "student" if later and ages[at] < 30 else plans[at]
                bill, calls = round(bills[at] + 9 * later, 2), random.poisson(1)
                score = 0.07 * (bill - 45) + 0.8 * calls + (plan == "basic") + 3 * (plan == "student") - 3
                at_risk = score + moods[at] + random.logistic(0, 0.5) > 0
                survey = "sent" if random.random() < (0.6 if at_risk else 0.1) else "none"
                row = [f"C{at:04}", month, regions[at], plan, ages[at], bill, calls, survey]
                writer.writerow([*row, "yes" if at_risk else "no"])


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    year = [f"2025-{month:02}-01" for month in range(1, 13)]
    write(folder / "history.csv", year, range(400), 1, later=False)
    write(folder / "december.csv", year[-1:], range(400, CUSTOMERS), 2, later=False)
    write(folder / "january.csv", ["2026-01-01"], range(400, CUSTOMERS), 3, later=True)
