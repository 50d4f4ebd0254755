"""Lightning, under either of its package names, and torchmetrics."""

from heapgraph.libraries.table import Keeper, Library, Remedy, RemedyCause

LIGHTNING = Library(
    packages=("lightning", "pytorch_lightning", "lightning_fabric", "lightning_utilities"),
    keepers=(
        Keeper(
            "_PredictionLoop",
            "_predictions",
            "Trainer.predict() keeps every batch's output. Pass return_predictions=False, and "
            "save each batch in a BasePredictionWriter.",
            ("predict",),
        ),
    ),
    remedies=(
        Remedy(
            RemedyCause.LIFETIME,
            lambda path: (
                not path.starts_in_cycle
                and path.is_marked
                and "dataset" in path.names_from_mark[1:]
                and not {"_data_source", "_combined_loader"}.isdisjoint(path.names_from_mark[1:])
            ),
            "A Trainer keeps the loaders of its last run, and its model keeps the Trainer. Drop "
            "the Trainer, and set model.trainer = None.",
        ),
    ),
    common_methods=("predict",),
    training_packages=("lightning", "lightning_fabric", "pytorch_lightning"),
    bookkeeping_modules=("lightning.pytorch.loops", "pytorch_lightning.loops"),
)

TORCHMETRICS = Library(
    only_with=("torchmetrics",),
    packages=("torchmetrics",),
    common_methods=("update",),
    keepers=(
        Keeper(
            "Metric",
            r"[a-z]\w*",
            "A metric keeps what it is given until it is reset. Call reset() after compute().",
            ("update",),
            listed_in="_defaults",
        ),
    ),
)
