"""Prune, cluster and quantize ONNX networks while fine-tuning them.

The names in `__all__` are the API. The modules that they come from are not.
"""

from . import _native
from ._network import Parameter
from ._tensors import TARGET
from .aimet import QuantizationSimModel, QuantScheme
from .clustering import cluster
from .context import Context
from .data import Dataset, Loader
from .errors import (
    ArgumentError,
    BusyError,
    DeviceError,
    Error,
    FileError,
    FormatError,
    MismatchError,
    NumericError,
    OutOfMemoryError,
    ThinnetWarning,
    UnsupportedError,
)
from .frameworks import from_keras, from_torch
from .inference import predict
from .losses import Loss
from .lottery import Lottery, Round, find_tickets
from .measuring import compare, evaluate
from .model import Model, Snapshot, load, new, operators
from .optimizers import SGD, Adam, AdamW, CustomOptimizer, Optimizer, RMSprop, Update
from .pruning import Pruning, channel_groups, mask_channels, prune, selection
from .quantization import (
    Quantization,
    Quantizer,
    Sensitivity,
    SensitivityScore,
    adaround,
    calibrate,
    correct_biases,
    equalize,
    fold_batch_norm,
    quantize,
    quantizers,
    save_encodings,
    sensitivity,
    set_quantizer,
)
from .records import (
    Block,
    ChannelGroup,
    Fidelity,
    Finding,
    FitResult,
    Inspection,
    KernelTime,
    KernelUse,
    Layer,
    Metrics,
    Port,
    Preprocess,
    Profile,
    Progress,
    Result,
    SelectedTensor,
    Selection,
    TargetError,
    TrainerState,
)
from .search import Compressed, Trial, compress
from .tfmot import (
    CentroidInitialization,
    ConstantSparsity,
    PolynomialDecay,
    cluster_weights,
    prune_low_magnitude,
    strip_clustering,
    strip_pruning,
)
from .trainer import Trainer

__version__ = _native.decode(_native.lib.tn_version())
__all__ = [
    "SGD",
    "TARGET",
    "Adam",
    "AdamW",
    "ArgumentError",
    "Block",
    "BusyError",
    "CentroidInitialization",
    "ChannelGroup",
    "Compressed",
    "ConstantSparsity",
    "Context",
    "CustomOptimizer",
    "Dataset",
    "DeviceError",
    "Error",
    "Fidelity",
    "FileError",
    "Finding",
    "FitResult",
    "FormatError",
    "Inspection",
    "KernelTime",
    "KernelUse",
    "Layer",
    "Loader",
    "Loss",
    "Lottery",
    "Metrics",
    "MismatchError",
    "Model",
    "NumericError",
    "Optimizer",
    "OutOfMemoryError",
    "Parameter",
    "PolynomialDecay",
    "Port",
    "Preprocess",
    "Profile",
    "Progress",
    "Pruning",
    "QuantScheme",
    "Quantization",
    "QuantizationSimModel",
    "Quantizer",
    "RMSprop",
    "Result",
    "Round",
    "SelectedTensor",
    "Selection",
    "Sensitivity",
    "SensitivityScore",
    "Snapshot",
    "TargetError",
    "ThinnetWarning",
    "Trainer",
    "TrainerState",
    "Trial",
    "UnsupportedError",
    "Update",
    "adaround",
    "calibrate",
    "channel_groups",
    "cluster",
    "cluster_weights",
    "compare",
    "compress",
    "correct_biases",
    "equalize",
    "evaluate",
    "find_tickets",
    "fold_batch_norm",
    "from_keras",
    "from_torch",
    "load",
    "mask_channels",
    "new",
    "operators",
    "predict",
    "prune",
    "prune_low_magnitude",
    "quantize",
    "quantizers",
    "save_encodings",
    "selection",
    "sensitivity",
    "set_quantizer",
    "strip_clustering",
    "strip_pruning",
]
