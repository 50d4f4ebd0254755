"""TensorFlow."""

from heapgraph.libraries.table import Library, Remedy, RemedyCause, patterns

TABLE = Library(
    only_with=("tensorflow",),
    packages=("tensorflow", "keras"),
    device_types=("cpu", "cuda"),
    remedies=(
        Remedy(
            RemedyCause.KEEPER,
            lambda path: path.is_marked and path.has_type("ConcreteFunction"),
            "A tf.function keeps the tensors that it used from outside when it was traced. Pass "
            "them as arguments.",
        ),
    ),
    weight_names=patterns("_handle"),
    bookkeeping_modules=("tensorflow.python", "tensorflow.core"),
)
