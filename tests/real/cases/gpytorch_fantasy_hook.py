"""Predicting with one fantasy model after another, with gradients through the caches, never gives the memory back."""

REPORT = "https://github.com/cornellius-gp/gpytorch/issues/2631"
BUGGY = [
    "gpytorch==1.15.2",
    "linear_operator==0.6.1",
    "scikit-learn==1.7.2",
    "joblib==1.5.2",
    "threadpoolctl==3.6.0",
]
FIXED = []
HOLDER = ["_memoize_cache", "DefaultPredictionStrategy", "clear_cache_hook"]
FIX = [
    "gpytorch/models/exact_prediction_strategies.py:112",
    "gpytorch/models/exact_prediction_strategies.py:114",
    "gpytorch/models/exact_prediction_strategies.py:317",
    "gpytorch/models/exact_prediction_strategies.py:319",
]


def setup():
    global torch, gpytorch, surrogate
    import gpytorch
    import torch

    class Surrogate(gpytorch.models.ExactGP):
        def __init__(self, x, y):
            super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
            self.mean = gpytorch.means.ZeroMean()
            self.kernel = gpytorch.kernels.MaternKernel()

        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))

    surrogate = Surrogate(torch.rand(120, 3), torch.randn(120)).eval()
    surrogate(torch.rand(4, 3))


def step():
    imagined = surrogate.get_fantasy_model(torch.rand(6, 2, 3), torch.randn(6, 2))
    with gpytorch.settings.detach_test_caches(False):
        imagined(torch.rand(10, 3)).mean.sum().item()
