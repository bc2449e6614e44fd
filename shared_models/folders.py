"""The records that mark a folder as a run's or an experiment's, and the newest format of each."""

RUN_RECORD, RUN_FORMAT = "run.json", 1
EXPERIMENT_RECORD, EXPERIMENT_FORMAT = "experiment.json", 2
REPORT = "report.html"
NO_DATA = "held by the sites"  # a deployed run has this in place of a simulation's hash of its data
