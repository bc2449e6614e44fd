"""What several packages know of a run's or an experiment's folder: names, and the newest formats."""

RUN_RECORD, RUN_FORMAT = "run.json", 1
EXPERIMENT_RECORD, EXPERIMENT_FORMAT = "experiment.json", 2
METRICS, METRICS_FORMAT = "metrics.json", 1
HISTORY, SUBJECT_TABLE = "history.csv", "subjects.csv"
CHOSEN_SITES = "sites.json"  # of a deployed run, so that on resuming it asks no site that was not named
REPORT = "report.html"
NO_DATA = "held by the sites"  # a deployed run has this in place of a simulation's hash of its data
OWN_STUDY, ALONE = "federated", "local"  # the methods that an experiment's tables find each site's gain from
