"""Hugging Face's accelerate, transformers and peft."""

from heapgraph.libraries.table import Keeper, Library, PathDescription, Remedy, RemedyCause


def _keeps_cache(path: PathDescription) -> bool:
    """Tell whether a path leads through a stored model output to its key-value cache.

    Later releases call the output's field `cache`, which by itself could be anything's.
    """
    below = path.names_from_mark[1:]
    is_renamed = "cache" in below and path.has_base("ModelOutput")
    return ("past_key_values" in below or is_renamed) and path.is_stored


ACCELERATE = Library(
    only_with=("accelerate",),
    training_packages=("accelerate", "transformers"),
    packages=("accelerate",),
    keepers=(
        Keeper(
            "Accelerator",
            r"_(models|optimizers|schedulers|dataloaders)",
            "An Accelerator keeps all that it has prepared. Call its free_memory().",
            ("prepare", "prepare_model", "prepare_optimizer", "prepare_data_loader"),
        ),
    ),
)

TRANSFORMERS = Library(
    only_with=("transformers",),
    packages=("transformers", "tokenizers"),
    remedies=(
        Remedy(
            RemedyCause.KEEPER,
            lambda path: path.has_name("all_preds") and path.has_type("EvalLoopContainer"),
            "Trainer keeps the logits of every batch that it evaluates. Reduce them with "
            "preprocess_logits_for_metrics, or set batch_eval_metrics=True.",
        ),
        Remedy(
            RemedyCause.VIEW,
            _keeps_cache,
            "A model's output keeps its key-value cache. Store only the field that you need.",
        ),
    ),
)

PEFT = Library(
    only_with=("peft",),
    packages=("peft",),
    keepers=(
        Keeper(
            "BaseTunerLayer",
            r"lora_\w+|ia3_l",
            "peft keeps every adapter that was added or loaded. Call delete_adapter(name).",
            ("add_adapter", "load_adapter"),
            min_entries=2,
        ),
    ),
)
