"""How well `predict` does on measured serving runs that its constants were not fitted to.

    python benchmarks/prediction.py measured.csv MODELS [--write] [--rows FILE.csv]

Each run is predicted as `predict --cases` does it, with constants and an interval from the other
folds. `--write` first refits the built-in constants to all runs. `--rows` saves each prediction.
"""

import argparse
import csv
import time
from collections import defaultdict
from itertools import combinations
from pathlib import Path

import numpy as np

from inferprof.simulate.calibration import calibrate_runs, folds_of, gather, read_runs
from inferprof.simulate.constants import FITTED_FILE, TYPICAL, Fitted, built_in
from inferprof.simulate.deployment import Catalogue
from inferprof.simulate.fitting import Runs, fit
from inferprof.simulate.prediction import prediction
from inferprof.simulate.simulation import simulate

DIFFERENT = 1.1


def held_out(runs, found, keys, catalogue):
    """A fold's interval comes from the other folds' held-out errors."""
    folds = np.array(folds_of(keys))
    constants, ratios = {}, np.empty(len(runs))
    for fold in set(folds):
        constants[fold] = fit([found[at] for at in np.flatnonzero(folds != fold)], TYPICAL)
        own = [found[at] for at in np.flatnonzero(folds == fold)]
        ratios[folds == fold] = Runs(own).ratios(constants[fold])[0]
    predicted = [None] * len(runs)
    for fold in set(folds):
        low, high = np.nanpercentile(1 / ratios[folds != fold], [10, 90])
        catalogue.fitted = Fitted(constants[fold], low, high, built_in().chips)
        for at in np.flatnonzero(folds == fold):
            predicted[at] = prediction(simulate(runs[at].case, catalogue), catalogue)
    return predicted


def errors(pairs):
    median, p90 = np.percentile([abs(ours / theirs - 1) for ours, theirs in pairs], [50, 90])
    return f"median {median:.1%}, p90 {p90:.0%} of {len(pairs):,} runs"


def score(pairs):
    print("  TPOT", errors([(p["predicted_tpot_ms"], run.tpot_ms) for run, p in pairs]))
    for title, apart in (("one pool", False), ("two pools", True)):
        own = [(run, p) for run, p in pairs if bool(run.case.prefill_layout) == apart]
        print(f"  TTFT, {title}:", errors([(p["predicted_ttft_ms"], r.ttft_ms) for r, p in own]))
    inside = np.mean([p["tpot_low_ms"] <= run.tpot_ms <= p["tpot_high_ms"] for run, p in pairs])
    by_load, by_model = defaultdict(list), defaultdict(list)
    for run, p in pairs:
        load = (run.case.model, run.case.concurrency, run.case.input_len, run.case.output_len)
        by_load[load].append((run.tpot_ms, p["predicted_tpot_ms"], run.deployment))
        by_model[run.case.model].append((p["predicted_tpot_ms"], run.tpot_ms))
    picks = [
        (slow[1] > fast[1], max(slow[2].tp, fast[2].tp))
        for alike in by_load.values()
        for fast, slow in combinations(sorted(alike, key=lambda each: each[0]), 2)
        if slow[0] > DIFFERENT * fast[0] and slow[2] != fast[2]
    ]
    print(f"  in the interval {inside:.1%}")
    for title, most_tp in (("", np.inf), (" up to TP 8", 8)):
        right = [is_right for is_right, tp in picks if tp <= most_tp]
        print(f"  faster one picked{title}: {np.mean(right):.1%} of {len(right):,}")
    for model, own in by_model.items():
        print(f"    {model}: {errors(own)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    parser.add_argument("models", type=Path)
    parser.add_argument("--write", action="store_true")
    parser.add_argument("--rows", type=Path)
    options = parser.parse_args()
    catalogue = Catalogue(options.models)
    runs = read_runs(options.runs, {}, catalogue)
    if options.write:
        result = calibrate_runs(runs, catalogue)
        FITTED_FILE.write_text(f"# Written by benchmarks/prediction.py.\n{result.toml()}")
        catalogue.fitted = result.fitted
    started, cold = time.process_time(), Catalogue(options.models)
    for run in runs:
        prediction(simulate(run.case, cold), cold)
    print(f"{1000 * (time.process_time() - started) / len(runs):.1f} CPU seconds for 1,000 cases")
    runs, found, warnings = gather(runs, catalogue)
    print(*warnings)
    groupings = {
        "deployments": [run.deployment for run in runs],
        "models": [run.case.model for run in runs],
    }
    tpots = {}
    for name, keys in groupings.items():
        print(f"Unseen {name}", flush=True)
        predicted = held_out(runs, found, keys, catalogue)
        score(list(zip(runs, predicted, strict=True)))
        for latency in ("tpot", "ttft"):
            tpots[f"{latency}_ms_unseen_{name}"] = [p[f"predicted_{latency}_ms"] for p in predicted]
    if options.rows:
        with options.rows.open("w", newline="") as file:
            csv.writer(file).writerows([tpots, *zip(*tpots.values(), strict=True)])


if __name__ == "__main__":
    main()
