"""What the boundary scores are called in tables. Imports nothing, so the command's help stays quick."""

BOUNDARY_TITLES = {
    "miou_boundary": "mIoU@boundary",
    "miou_inner": "mIoU@inner",
    "b_iou": "B-IoU",
    "head_precision": "boundary head, precision",
    "head_recall": "boundary head, recall",
    "head_f": "boundary head, F",
}
