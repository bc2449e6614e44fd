"""What a competent user would write in pandas and PyTorch in place of a command. Nothing is validated."""

from pathlib import Path

import pandas as pd


def read(folder):
    """The subjects, and the other tables."""
    tables = {path.stem: pd.read_csv(path, index_col="subject_id") for path in Path(folder).glob("*.csv")}
    return tables.pop("subjects"), list(tables.values())


def describe(folder, out):
    subjects, tables = read(folder)
    joined = subjects.join(tables)
    pd.concat([joined.describe(include="all"), joined.groupby("site").count()]).to_csv(out)


def probabilities(folder):
    """From the core alone, and with untrained weights, which take as long as any."""
    import torch

    from small_cerd import SmallCerd

    subjects, tables = read(folder)
    present = torch.stack([torch.tensor(subjects.index.isin(table.index)) for table in tables], dim=1)
    shapes, inputs = [], []
    for table in (table.reindex(subjects.index) for table in tables):
        numbers, words = table.select_dtypes("number"), table.select_dtypes(exclude="number")
        parts = [(numbers - numbers.mean()) / numbers.std(), numbers.isna()]
        parts += [pd.get_dummies(column) for _, column in words.items()]
        inputs.append(torch.tensor(pd.concat(parts, axis=1).astype("float32").fillna(0).to_numpy()))
        shapes.append((numbers.shape[1], inputs[-1].shape[1]))
    model, logits = SmallCerd(shapes, subjects["label"].nunique()).eval(), []
    with torch.inference_mode():
        for rows in torch.arange(len(subjects)).split(2048):
            logits.append(model([table[rows] for table in inputs], present[rows], 0 * rows)[0])
    classes = sorted(subjects["label"].unique())
    return subjects, pd.DataFrame(torch.cat(logits).softmax(1).numpy(), subjects.index, classes)


def predict(folder, out):
    _, found = probabilities(folder)
    found.assign(prediction=found.idxmax(axis=1)).to_csv(out)


def evaluate(folder, out):
    """Two classes, with no intervals and no page."""
    from sklearn.metrics import accuracy_score, f1_score, roc_auc_score

    def scores(group):
        own, labels = found.loc[group.index], group["label"]
        chosen, auc = own.idxmax(axis=1), roc_auc_score(labels, own.iloc[:, 1])
        return pd.Series([auc, accuracy_score(labels, chosen), f1_score(labels, chosen, average="macro")])

    subjects, found = probabilities(folder)
    pd.concat([scores(subjects).to_frame().T, subjects.groupby("site").apply(scores)]).to_csv(out)
