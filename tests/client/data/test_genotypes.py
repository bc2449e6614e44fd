from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bed_reader import open_bed
from numpy import nan
from numpy.testing import assert_array_equal

import fedquilt
from exports import cohort_of, mapped_study, write_files, write_h5ad, write_plink
from fedquilt.client.data import genotype_files
from fedquilt.client.data.variants import placed, sketch
from fedquilt.shared_models.errors import UserError

FORMATS = Path(__file__).parents[4] / "shared" / "raw" / "formats"
needs_hapmap = pytest.mark.skipif(not FORMATS.is_dir(), reason="needs the HapMap sample")
IDS, VARIANTS = np.array(list("abcde")), np.array([f"rs{number}" for number in range(60)])
DOSAGES = np.random.default_rng(0).choice([0, 1, 2, nan], (5, 60))
DOSAGES[4] = nan
COUNTED, OTHER = np.array([*"AGAC"] * 15), np.array([*"GTTG"] * 15)
HASHED = {"features": 16, "panel": sketch(VARIANTS)}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(genotype_files, "CELLS_AT_ONCE", 70)
    write_files(
        tmp_path, {"subjects.csv": "subject_id,label,withheld\na,well,\nb,ill,dna\nc,ill,\nd,ill,\ne,ill,\n"}
    )

    def read(file, keys=HASHED, **mapping):
        modalities = {"dna": {"kind": "genotypes", "file": file, **keys}}
        return cohort_of(mapped_study(tmp_path, modalities, {"modalities": {"dna": mapping}}))

    write_plink(tmp_path / "dna.bed", DOSAGES, IDS, VARIANTS, COUNTED, OTHER)
    return read


def test_the_public_rule_never_changes():
    columns, signs = placed(["rs429358", "RS7412"], 1024)
    assert (columns.tolist(), signs.tolist(), sketch(["rs1", "rs2"])[:8]) == ([935, 618], [1, -1], "76767676")


def test_features_are_signed_sums_of_the_counted_allele(read):
    columns, signs = placed(VARIANTS, 16)
    centred = np.nan_to_num(np.where(COUNTED == "G", 2 - DOSAGES, DOSAGES) - 1)
    expected = np.array([np.bincount(columns, row * signs, 16) for row in centred])
    expected[[1, 4]] = nan
    cohort = read("dna.bed")
    assert_array_equal(cohort.values["dna"], expected)
    assert cohort.notes == ()


@pytest.mark.parametrize("keys", [HASHED, {"columns": ["rs1", "rs0", "rs7"]}], ids=["hashed", "listed"])
def test_order_alleles_files_and_formats_change_no_bit(read, tmp_path, keys):
    write_plink(
        tmp_path / "swapped.bed",
        2 - DOSAGES[::-1, ::-1],
        IDS[::-1],
        VARIANTS[::-1],
        OTHER[::-1],
        COUNTED[::-1],
    )
    for name, part in ("chr1", slice(1)), ("chr2", slice(1, None)):
        write_plink(
            tmp_path / f"{name}.bed", DOSAGES[:, part], IDS, VARIANTS[part], COUNTED[part], OTHER[part]
        )
    for form in None, "csr", "csc":
        write_h5ad(tmp_path / f"{form}.h5ad", 2 - DOSAGES, IDS, VARIANTS, form, a0=COUNTED, a1=OTHER)
    expected = read("dna.bed", keys).values["dna"].tobytes()
    for file in "swapped.bed", "chr*.bed", "None.h5ad", "csr.h5ad", "csc.h5ad":
        assert read(file, keys).values["dna"].tobytes() == expected, file


def test_the_other_strand_and_an_unseen_allele_give_the_same_dosage(read, tmp_path):
    write_plink(tmp_path / "x.bed", [[2, 0, 0, 0]], ["a"], VARIANTS[:4], [*"AC00"], [*"GTAG"])
    cohort = read("x.bed", {"columns": VARIANTS[:5].tolist()})
    assert_array_equal(cohort.values["dna"][0], [2, 2, 2, 0, nan])
    assert "lacks these variants, so they are missing: rs4" in cohort.notes[0]


def test_another_panel_is_noted_or_refused_until_it_is_cut_to_the_studys(read, tmp_path):
    for name, extra in ("near", 30), ("far", 900):
        variants = [*VARIANTS, *(f"kg{number}" for number in range(extra))]
        dosages = np.pad(DOSAGES, ((0, 0), (0, extra)))
        write_plink(
            tmp_path / f"{name}.bed", dosages, IDS, variants, [*COUNTED, *"A" * extra], [*OTHER, *"C" * extra]
        )
    assert "in common with the study's panel" in read("near.bed").notes[0]
    with pytest.raises(UserError, match="in common with the study's panel"):
        read("far.bed")
    write_files(tmp_path, {"panel.txt": "\n".join(VARIANTS)})
    assert_array_equal(read("far.bed", keep="panel.txt").values["dna"], read("dna.bed").values["dna"])


def test_a_subjects_own_fault_says_whose_it_is(read, tmp_path):
    write_h5ad(tmp_path / "x.h5ad", np.where(IDS[:, None] == "c", -9, DOSAGES), IDS, VARIANTS)
    write_h5ad(tmp_path / "twice.h5ad", DOSAGES, "aacde", VARIANTS)
    for file, subject in ("x.h5ad", "c"), ("twice.h5ad", "a"):
        with pytest.raises(UserError) as fault:
            read(file)
        assert fault.value.subjects == {subject}


def test_faults_are_named_unless_withheld(read, tmp_path, monkeypatch):
    write_h5ad(tmp_path / "x.h5ad", np.where(IDS[:, None] == "b", -9, DOSAGES), IDS, VARIANTS)
    assert "does not name the counted alleles" in read("x.h5ad").notes[0]
    write_h5ad(tmp_path / "x.h5ad", np.where(IDS[:, None] == "c", -9, DOSAGES), IDS, VARIANTS)
    write_h5ad(tmp_path / "twice.h5ad", DOSAGES, "aacde", VARIANTS)
    write_files(
        tmp_path, {"bad.h5ad": "text", "lone.bed": "", "dna.bed": (tmp_path / "dna.bed").read_bytes()[:-1]}
    )
    faults = {
        "x.h5ad": "'c' has -9 for 'rs0'",
        "twice.h5ad": "has 'a' twice",
        "bad.h5ad": "is damaged",
        "lone.bed": "lone.bim is missing",
        "dna.bed": "does not fit its .bim",
    }
    for file, message in faults.items():
        with pytest.raises(UserError, match=message):
            read(file)
    monkeypatch.setattr(genotype_files, "MOST_VARIANTS", 59)
    with pytest.raises(UserError, match="60 variants"):
        read("x.h5ad")


def hapmap(folder, swapped=False):
    """HapMap's people at three sites, each with its own PLINK set, labelled by continent."""
    bed, people = (
        open_bed(FORMATS / "data_chr1.bed"),
        pd.read_csv(FORMATS / "relationships_w_pops_121708.txt", sep="\t"),
    )
    groups = {"africa": "YRI LWK MKK ASW", "asia": "CHB CHD JPT", "europe": "CEU TSI"}
    continents = {population: name for name, members in groups.items() for population in members.split()}
    labels = people.set_index("IID").population.map(continents)[bed.iid].to_numpy()
    sites, dosages = np.arange(bed.iid_count) % 3, bed.read(num_threads=1)
    folder.mkdir()
    pd.DataFrame({"subject_id": bed.iid, "label": labels, "site": sites}).to_csv(folder / "subjects.csv")
    for site in range(3):
        own, alleles = dosages[sites == site], (bed.allele_1, bed.allele_2)
        if swapped and site == 1:
            own, alleles = 2 - own, alleles[::-1]
        write_plink(folder / f"dna_{site}.bed", own, bed.iid[sites == site], bed.sid, *alleles)
    modalities = {"dna": {"kind": "genotypes", "file": "dna_{site}.bed", "features": 128}}
    return mapped_study(folder, modalities, classes=list(groups), training={"rounds": 4, "device": "cpu"})


@needs_hapmap
def test_hapmap_has_the_values_of_bed_reader():
    bed = open_bed(FORMATS / "data_chr1.bed")
    subjects = {
        "file": "relationships_w_pops_121708.txt",
        "id": "IID",
        "columns": {"label": {"absent": True}},
    }
    modalities = {"data_chr1": {"kind": "genotypes", "columns": bed.sid.tolist()}}
    cohort = cohort_of(mapped_study(FORMATS, modalities, {"subjects": subjects}))
    values = cohort.values["data_chr1"][pd.Index(cohort.roster.ids).get_indexer(bed.iid)]
    kept = [
        "ATCG".index(one) < "ATCG".index(two) for one, two in zip(bed.allele_1, bed.allele_2, strict=True)
    ]
    assert_array_equal(np.where(kept, values, 2 - values), bed.read(num_threads=1))


@needs_hapmap
@pytest.mark.filterwarnings("ignore:No label")
def test_hapmap_is_learned_across_sites_whichever_allele_they_count(tmp_path):
    one, other = (
        fedquilt.simulate(hapmap(tmp_path / name, name == "swapped"), tmp_path / f"{name}-run", seed=0)
        for name in ("plain", "swapped")
    )
    assert one.metrics["test"]["auc"] > 0.98
    assert one.model.fit.weights.tobytes() == other.model.fit.weights.tobytes()
    private = {"privacy.epsilon": 3, "model.name": "linear", "training.rounds": 10}
    run = fedquilt.simulate(
        tmp_path / "plain-run" / "study.yaml", tmp_path / "private", seed=0, settings=private
    )
    assert run.metrics["test"]["auc"] > 0.95
