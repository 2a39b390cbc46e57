"""One package per task, behind `registry.get_task`. `base.py` says what a task provides."""
