"""Which rows of a table of numbers add up other rows.

Evidence is counted in bits. A cell of 432,573 in a column of whole numbers that equals the sum of the cells
above it would do so by chance about once in 432,573 times, which is 19 bits. A 3 below a 1 and a 2 is worth
under 2. A row that calls itself a total needs few bits, and any other row needs many.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]  # [rows, columns], with NaN where a cell holds no number.

# What a row's text says of it.
ORDINARY, BLANK, NAMED, STATISTIC = range(4)  # The last is for such words as Min and Count.

FEWEST_BITS, MOST_MISSES, MOST_REPEATS = 8, 30, 3
# A few rows add up by design more often than many do: think of orders of 1, 2 and 3 of one product.
FEW_ROWS, MANY_ROWS, BITS_OF_A_SHORT_COLUMN = 10, 18, 12
_LONGEST_WINDOW, _SHORTEST_WINDOW, _EARLIER_STARTS = 16_384, 64, 256
# The last axis but one of a block's summary.
_SUM, _SIZE, _SQUARES, _FILLED, _TERMS = range(5)


class _Match(NamedTuple):
    """How a row's cells compare with blocks of other rows. Each array is `[blocks, columns]`."""

    sums: NDArray[np.bool_]
    means: NDArray[np.bool_]
    sum_bits: Values
    mean_bits: Values


def find_totals(values: Values, labels: NDArray[np.int8]) -> NDArray[np.int64]:
    """Return the numbers of the rows that are totals, subtotals or named averages.

    `labels` holds what each row's text says of it, such as NAMED. Totals in `values` are overwritten with
    NaN.
    """
    steps = _steps(values[:_LONGEST_WINDOW])
    with np.errstate(all="ignore"):
        # In a column that numbers the rows, 3 follows 1 and 2 without being their sum.
        counts_rows = (np.diff(values[:_LONGEST_WINDOW], axis=0) == 1).mean(0) > 0.9
        values[:, counts_rows] = np.nan
        found = _scattered(values, labels, steps)
        values[found] = np.nan
        for direction in (1, -1):  # A total stands below its rows or above them.
            rows = _Sweep(values[::direction], labels[::direction], steps).run()
            found += [row if direction == 1 else len(values) - 1 - row for row in rows]
            values[found] = np.nan
        found += _Sweep(values, labels, steps).in_the_middle()
        found += _stale(values, labels, found)
    for row in np.flatnonzero(labels == STATISTIC).tolist():  # Min, Max and Count go on below a total.
        found += [row] if row - 1 in found else []
    return np.array(sorted(set(found)), np.int64)


def _total_of(values: Values, chosen: NDArray[np.bool_]) -> Values:
    """The summary of the chosen rows, as one block."""
    starts = range(0, len(values), _LONGEST_WINDOW)
    windows = (slice(start, start + _LONGEST_WINDOW) for start in starts)
    return sum(_summaries(values[own][chosen[own]]).sum(0, keepdims=True) for own in windows)  # type: ignore[return-value]


def _scattered(values: Values, labels: NDArray[np.int8], steps: Values) -> list[int]:
    """Return the rows named as totals, if sorting has moved them away from their groups.

    Each level of totals then adds up all the other rows once.
    """
    named = labels == NAMED
    if not 2 <= np.count_nonzero(named) <= len(values) / 2:
        return []
    own, others = _total_of(values, named)[0, _SUM], _total_of(values, ~named)
    bits = (_compare(own / levels, others, steps).sum_bits.sum() for levels in (1, 2, 3))
    return np.flatnonzero(named).tolist() if max(bits) >= 2 * FEWEST_BITS else []


def _stale(values: Values, labels: NDArray[np.int8], found: list[int]) -> list[int]:
    """Return the named rows that are totals, but no longer add up.

    Where other named rows have proved to be totals, those are the ones that top every data row.
    """
    if np.count_nonzero(labels[found] == NAMED) < 2:
        return []
    largest = np.fmax.reduce(values, axis=0, where=(labels != NAMED)[:, None], initial=0)
    rows = np.setdiff1d(np.flatnonzero(labels == NAMED), found)
    above, filled = (values[rows] > 2 * largest).sum(1), (~np.isnan(values[rows])).sum(1)
    return rows[(above > 0) & (2 * above >= filled)].tolist()


def towers(values: Values) -> bool:
    """Return whether one cell outweighs hundreds around it, as a total of a longer stretch of rows would."""
    sizes = np.abs(np.nan_to_num(values))
    with np.errstate(over="ignore"):
        large = 3 * sizes.max(0, initial=0) > sizes.sum(0)
    return bool((large & (np.count_nonzero(sizes, axis=0) >= 100)).any())


def _steps(values: Values) -> Values:
    """For each column, the power of ten that its cells are rounded to."""
    steps = np.zeros(values.shape[1])
    values = np.nan_to_num(values[:: max(len(values) // 256, 1)]).clip(-1e30, 1e30)
    for power in range(-6, 7):
        units = values / 10.0**power
        whole = np.abs(units - np.rint(units)) <= 2e-7 * np.abs(units).clip(max=1e4)  # As float32 keeps them.
        steps[whole.all(0)] = 10.0**power
    return steps


def _summaries(values: Values) -> Values:
    """`[rows, 5, columns]`. The summary of a block is the sum of those of its rows."""
    filled = ~np.isnan(values)
    own = np.where(filled, values, 0)
    return np.stack([own, np.abs(own), own * own, filled, own != 0], axis=1)


def _tolerance(blocks: Values, steps: Values) -> Values:
    """A spreadsheet adds exact values and shows rounded ones, so the errors of the terms pile up."""
    return steps * (0.5 + np.sqrt(blocks[:, _TERMS])) + 2e-7 * blocks[:, _SIZE]


def _compare(cells: Values, blocks: Values, steps: Values) -> _Match:
    total, size, squares, filled, terms = blocks.swapaxes(0, 1)
    gap, tolerance, finest = np.abs(cells - total), _tolerance(blocks, steps), steps + 4e-7 * size
    # Where huge cells have cancelled out, their rounding would let any ordinary cell pass for the sum.
    exact = (gap < finest / 2) & ((np.abs(cells) > finest) | (gap < steps / 2))
    bits = np.log2(np.abs(cells) / np.where(exact, finest, 2 * tolerance))
    sums = (terms > 0) & (exact | ((gap <= tolerance) & (bits > 2)))
    # A sum of gains and losses wanders among ordinary values, and now and then meets one.
    bits = np.where(np.abs(total) < size / 2, bits / 2, bits)
    mean = total / filled
    slack = np.maximum(steps / 2, 5e-4 * np.abs(mean))
    means = np.abs(cells - mean) <= slack
    spread = np.sqrt(squares / filled - mean * mean)
    return _Match(
        sums,
        means,
        np.where(sums & (bits > 0), bits, 0),
        np.where(means & ~sums & (spread > slack), np.log2(spread / slack), 0),
    )


class _Sweep:
    """Goes down the rows with a running summary of those that are data.

    A block starts at the top, below the first row (which may be a total itself), or below a total.
    """

    def __init__(self, values: Values, labels: NDArray[np.int8], steps: Values) -> None:
        self.values, self.labels, self.steps = values, labels, steps
        self.top = np.concatenate([np.zeros((1, 5, values.shape[1])), _summaries(values[:1])])
        self.starts: list[Values] = []  # The running summary at each total.
        self.found: list[int] = []
        self.sure = False  # Whether any of them would convince on its own.
        self.named = self.unnamed = 0  # How many of them add up two rows or more.
        self.last_named, self.misses = -1, 0  # Of the rows that are named as totals.
        tail = np.flatnonzero(~np.isnan(values[-_SHORTEST_WINDOW:]).all(1))
        self.last = max(len(values) - _SHORTEST_WINDOW, 0) + int(tail.max(initial=0))

    def run(self) -> list[int]:
        at, size, running = 0, _SHORTEST_WINDOW, self.top[0]
        while at < len(self.values):
            own = _summaries(self.values[at : at + size])
            after = running + own.cumsum(0)
            before = np.concatenate([running[None], after[:-1]])
            place = next((i for i in self._suspects(at, before) if self._is_total(at + i, before[i])), None)
            if place is None:
                at, size, running = at + size, min(4 * size, _LONGEST_WINDOW), after[-1]
            else:
                at, size, running = at + place + 1, _SHORTEST_WINDOW, before[place]
                self.found.append(at - 1)
                self.starts.append(running)
        return self.found if self._convinces else []

    def in_the_middle(self) -> list[int]:
        """A total of all the other rows, where sorting has left it."""
        whole, largest, places = self.top[0], np.zeros(len(self.steps)), np.zeros(len(self.steps), np.int64)
        for at in range(0, len(self.values), _LONGEST_WINDOW):
            own = _summaries(self.values[at : at + _LONGEST_WINDOW])
            sizes = own[:, _SIZE]
            places = np.where(sizes.max(0) > largest, at + sizes.argmax(0), places)
            whole, largest = whole + own.sum(0), np.maximum(largest, sizes.max(0))
        for row in np.unique(places[np.abs(np.abs(whole[_SUM]) - 2 * largest) < largest / 50]).tolist():
            others = whole - _summaries(self.values[row : row + 1])
            if self._fits(row, others, np.ones(1)) and (self._convinces or len(self.values) > FEW_ROWS):
                return [row]
        return []

    @property
    def _trusts_names(self) -> bool:
        """Whether the word for a total still counts. In some tables it is one label among others."""
        return self.misses <= MOST_MISSES + len(self.found)

    def _suspects(self, at: int, before: Values) -> list[int]:
        """The places in a window that are worth a closer look."""
        window, labels = self.values[at : at + len(before)], self.labels[at : at + len(before)]
        suspect = (labels == NAMED) & self._trusts_names
        suspect[0] |= self.found[-1:] == [at - 1]  # It may total the totals above it.
        for start in (*self.top, *self.starts[-1:]):
            blocks = before - start
            close = np.abs(window - blocks[:, _SUM]) <= _tolerance(blocks, self.steps)
            if len(rows := np.flatnonzero((close & (window != 0)).any(1))):
                match = _compare(window[rows], blocks[rows], self.steps)
                complete = (match.sums | match.means | np.isnan(window[rows])).all(1)
                expected = complete & ((labels[rows] == BLANK) | (len(self.found) > 1))
                suspect[rows] |= expected | (match.sum_bits.sum(1) >= FEWEST_BITS)
        return np.flatnonzero(suspect & ~np.isnan(window).all(1)).tolist()

    def _is_total(self, row: int, before: Values) -> bool:
        blocks = before - np.array([*self.top[: 1 + (row > 0)], *self.starts[-_EARLIER_STARTS:]])
        if self.labels[row] != NAMED or not self._trusts_names:
            return self._fits(row, blocks, np.zeros(len(blocks)))
        # A named total may follow rows that have none, so its block can start at any row. With so many
        # starts to choose from, a match is worth less.
        first = max(self.last_named + 1, self.found[-1] + 1 if self.found else 0, row - _LONGEST_WINDOW)
        loose = _summaries(self.values[first:row][::-1]).cumsum(0)
        costs = np.append(np.zeros(len(blocks)), 1 + np.log2(1 + np.arange(len(loose))))
        fits = self._fits(row, np.concatenate([blocks, loose]), costs) or self._outweighs(row, blocks[0])
        self.last_named, self.misses = row, self.misses + (not fits)
        return fits

    def _fits(self, row: int, blocks: Values, costs: Values) -> bool:
        """Whether the row totals one of the blocks. `costs` are the bits that each has to earn first."""
        cells, label = self.values[row], self.labels[row]
        match, empty = _compare(cells, blocks, self.steps), np.isnan(cells)
        terms = np.where(match.sums, blocks[:, _TERMS], 0).max(1)
        complete = (match.sums | match.means | empty).all(1)
        if label == NAMED and self._trusts_names:
            bits = np.where(terms > 1, match.sum_bits.sum(1), 0) - costs - math.log2(1 + self.misses)
            bits += np.where(complete, match.mean_bits.sum(1), 0)
            # Small numbers are worth few bits, but need none where nothing has gone against the pattern.
            expected = (costs == 0) & (self.misses <= len(self.found))
            likely = (bits >= FEWEST_BITS) | (expected & (terms > 1) & (complete | (len(self.found) > 1)))
            self.named += bool(likely.any())
            self.sure |= bool((bits >= 2 * FEWEST_BITS).any())
            # A group of one row has that row as its subtotal, which by itself proves nothing.
            return bool((likely | (expected & complete & (terms == 1))).any())
        if np.count_nonzero(((self.values[:_LONGEST_WINDOW] == cells) | empty).all(1)) > MOST_REPEATS:
            return False  # A balance of a few prices, bought and refunded, often equals one of them.
        most = 2 * (match.sums | match.means).sum(1) >= np.count_nonzero(~empty)
        bits = np.where(terms < FEW_ROWS, self._independent(row, match), match.sum_bits.sum(1))
        doubles = (2 * self.values[row - 1] == cells).all()  # In 1, 1, 2, 4, 8 every cell is such a sum.
        bits *= (most | (bits > 40)) & ~(doubles & (terms > 2))
        likely = bits + terms.clip(max=MANY_ROWS) >= FEWEST_BITS + MANY_ROWS
        self.sure |= bool((likely & (terms >= FEW_ROWS) & (bits >= 2 * FEWEST_BITS)).any())
        likely |= complete & (bits > 2) & (label == BLANK or len(self.found) > 1)
        fits = bool((likely & (terms > 1)).any())
        self.unnamed += fits
        self.sure |= fits and row == self.last
        return fits

    @property
    def _convinces(self) -> bool:
        """Weak matches count where they form a pattern: several of them, or most rows that are so named."""
        blank, named = (np.count_nonzero(self.labels == label) for label in (BLANK, NAMED))
        return bool(self.sure or self.unnamed > 1 + blank // 4 or 2 * self.named > named)

    def _independent(self, row: int, match: _Match) -> Values:
        """The bits of a short block, in which columns that are multiples of one another count once."""
        _, columns = np.unique(np.round(self.values[row - 1] / self.values[row], 3), return_inverse=True)
        bits = match.sum_bits.clip(max=BITS_OF_A_SHORT_COLUMN)
        return np.sum([bits[:, columns == each].max(1) for each in range(columns.max() + 1)], axis=0)

    def _outweighs(self, row: int, block: Values) -> bool:
        """Whether a named last row totals a longer table, from which rows were taken after it was summed."""
        cells = self.values[row]
        large = (block[_TERMS] > MANY_ROWS) & (np.abs(cells) >= 0.9 * block[_SIZE])
        outweighs = row == self.last and 2 * large.sum() >= np.count_nonzero(~np.isnan(cells))
        self.sure |= bool(outweighs)
        return bool(outweighs)
