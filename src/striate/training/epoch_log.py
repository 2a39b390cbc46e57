"""The line that is logged after each epoch."""

from striate.artifacts.manifest import EpochRecord


def format_epoch(record: EpochRecord, epoch_count: float | None) -> str:
    """Return a line such as `Epoch 3/10 (head): loss 0.4120, val loss 0.5013, val accuracy 0.9130`.

    Args:
        record: Its missing values are left out.
        epoch_count: The planned number of epochs, or None if only a deadline ends the stage.
    """
    heading = f"Epoch {round(record.epoch, 2):g}"
    if epoch_count is not None:
        heading += f"/{round(epoch_count, 2):g}"
    if record.stage:
        heading += f" ({record.stage})"
    values = [f"loss {record.loss:.4f}"]
    if record.val_loss is not None:
        values.append(f"val loss {record.val_loss:.4f}")
    if record.val_score is not None:
        values.append(f"val {record.val_metric or 'score'} {record.val_score:.4f}")
    return f"{heading}: {', '.join(values)}"
