"""Every TimeSeriesDataSet that is built stays in memory after it is discarded."""

REPORT = "https://github.com/sktime/pytorch-forecasting/issues/648"
BUGGY = [
    "pytorch-forecasting==1.4.0",
    "scipy==1.16.2",
    "scikit-learn==1.7.2",
    "joblib==1.5.2",
    "threadpoolctl==3.6.0",
    "pandas==2.3.3",
    "pytz==2025.2",
]
FIXED = [
    "pytorch-forecasting==1.5.0",
    "scipy==1.16.2",
    "scikit-learn==1.7.2",
    "joblib==1.5.2",
    "threadpoolctl==3.6.0",
    "pandas==2.3.3",
    "pytz==2025.2",
]
HOLDER = [
    "lagged_variables",
    "lagged_targets",
    "min_lag",
    "max_lag",
    "_group_ids_mapping",
    "_group_ids",
    "target_names",
    "dropout_categoricals",
]
FIX = [
    "pytorch_forecasting/data/timeseries/_timeseries.py:816",
    "pytorch_forecasting/data/timeseries/_timeseries.py:832",
    "pytorch_forecasting/data/timeseries/_timeseries.py:854",
    "pytorch_forecasting/data/timeseries/_timeseries.py:869",
    "pytorch_forecasting/data/timeseries/_timeseries.py:987",
    "pytorch_forecasting/data/timeseries/_timeseries.py:999",
    "pytorch_forecasting/data/timeseries/_timeseries.py:1572",
]


def setup():
    global numpy, pandas, TimeSeriesDataSet
    import numpy
    import pandas
    from pytorch_forecasting import TimeSeriesDataSet


def step():
    sales = pandas.DataFrame(
        {"day": numpy.arange(2000), "shop": "north", "units": numpy.random.rand(2000)}
    )
    windows = TimeSeriesDataSet(
        sales,
        time_idx="day",
        target="units",
        group_ids=["shop"],
        max_encoder_length=14,
        max_prediction_length=7,
        time_varying_unknown_reals=["units"],
    )
    len(windows)
