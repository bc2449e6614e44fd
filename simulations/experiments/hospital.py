"""A hospital's own comparison: the federated model that it kept, beside one trained on its data alone.

It reads the site's files and writes in the site's home. It opens no connection, and never touches the ledger.
"""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from fedquilt.client.hospital.holdings import local_weights, read_holdings
from fedquilt.client.hospital.home import SiteHome
from fedquilt.reports.progress import Progress
from fedquilt.reports.tables import Table, gains_table, write_tables
from fedquilt.shared_models.csv_files import write_table
from fedquilt.shared_models.errors import UserError, listing
from fedquilt.shared_models.folders import ALONE, OWN_STUDY
from fedquilt.shared_models.saved_model import DESCRIPTION, Model
from fedquilt.shared_models.storage import safe_name, write_json
from fedquilt.shared_models.study import Study, vary
from fedquilt.simulations.experiments import pairing, procedures
from fedquilt.simulations.experiments.predictions import Tested
from fedquilt.simulations.partition import Consortium

FORMAT = 1
SHORT = 8  # digits of a hash in a folder's name


@dataclass(frozen=True)
class SiteComparison:
    folder: Path
    gains: pd.DataFrame  # a row per metric, as in `compare`

    @property
    def printed(self) -> Table:
        site, subjects = self.gains.iloc[0][["site", "subjects"]]
        caption = (
            f"{subjects:,} test subjects at {site}, with paired 95% intervals. A lower Brier score is better."
        )
        return gains_table(caption, self.gains, ["metric"])

    @property
    def verdict(self) -> str:
        [(low, high)] = self.gains.query("metric == 'auc'")[["low", "high"]].to_numpy()
        if np.isnan(low):
            return "There are too few test patients in some class to tell which model is better."
        if low > 0 or high < 0:
            return f"By AUC, the federated model is {'better' if low > 0 else 'worse'} than this site's own."
        return "By AUC, these test subjects cannot tell the two models apart: the interval includes zero."


def compare_at_site(
    home: SiteHome, name: str, chosen: Path | None, seeds: int, progress: Progress
) -> SiteComparison:
    """`chosen` is one of the models that the site kept of the study `name`. None is the newest."""
    settings, kept = home.settings(), _kept_model(home, name, chosen, progress)
    model, site = Model.load(kept), settings.name
    study = _alone(model.study, site)
    holdings = read_holdings(settings, study, home.weights, lenient=model.study.privacy is not None)
    progress.note(*holdings.notes, *holdings.left_out)
    policy = replace(settings.policy(study), smallest_group=1)  # the rule is for what leaves
    own = Consortium({site: holdings.cohort}, {site: policy}, False, (), holdings.fingerprint)
    tested = Tested.of(own, study.split.fold)
    if not len(tested.ids):
        raise UserError(f"{settings.data} has no test subject. Mark some that the run never saw as 'test'.")
    if not procedures.can_learn(holdings.cohort):
        raise UserError(
            f"The training subjects in {settings.data} are not of two classes, so this site cannot train "
            f"alone. To score the federated model here: fedquilt evaluate {kept} DATA --out DIR"
        )
    alone = []
    with local_weights(home.weights):
        for seed in range(seeds):
            progress.update("training alone", seed, seeds)
            alone.append(procedures.federated(study, own, procedures.Trainer(seed)))
        progress.update("training alone", seeds, seeds)
    joined = [procedures.predictions(model, own)] * seeds
    entries = [pairing.Entry({}, OWN_STUDY, tested, joined), pairing.Entry({}, ALONE, tested, alone)]
    folder = home.path / "comparisons" / f"{kept.name}-{holdings.fingerprint[:SHORT]}-{seeds}"
    result = SiteComparison(folder, pairing.gains(entries, OWN_STUDY))
    write_table(result.gains, folder / "gains.csv")
    write_tables({"gains": result.printed}, folder)
    record = {"model": kept.name, "data": holdings.fingerprint, "seeds": seeds, "verdict": result.verdict}
    write_json(folder / "comparison.json", {"format": FORMAT, **record})
    return result


def _alone(study: Study, site: str) -> Study:
    """Nothing leaves, so no budget applies. A site that only tested may train too: the run saw none of it."""
    terms = study.terms(site).model_dump(include={"modalities"}, exclude_none=True)
    return vary(study, {"privacy": None, "sites": {site: terms}})


def _kept_model(home: SiteHome, name: str, chosen: Path | None, progress: Progress) -> Path:
    """Only a kept model will do: another may have been trained on this site's test subjects."""
    pattern = re.compile(rf"{re.escape(safe_name(name))}-[0-9a-f]{{{SHORT}}}")
    everything = sorted(home.models.glob(f"*/{DESCRIPTION}"), key=lambda file: file.stat().st_mtime_ns)
    folders = {file.parent.name: file.parent for file in everything if pattern.fullmatch(file.parent.name)}
    if not folders:
        held = f" It has: {listing(file.parent.name for file in everything)}." if everything else ""
        raise UserError(
            f"{home.models} holds no model of the study '{name}'. A site keeps one when a run ends.{held}"
        )
    if chosen is not None and chosen.name not in folders:
        raise UserError(
            f"--model: {chosen} is not a model that this site kept. Give one of {listing(folders)}."
        )
    picked = list(folders)[-1] if chosen is None else chosen.name
    if chosen is None and len(folders) > 1:
        progress.note(f"This is {picked}, the newest of {len(folders)} models. --model picks another.")
    return folders[picked]
