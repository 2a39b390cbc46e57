"""One module per experiment, with `run_experiment(data_path, settings)`, `DEFAULT_SETTINGS` and `FULL_SETTINGS`.

The `json_field` keys of a module's `Settings` are the keywords that `striate.lab.run` accepts for it.
"""
