"""What is timed, and the figures that each row should reach."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Network:
    name: str
    title: str
    input_shape: tuple[int, ...]
    classes: int
    vocabulary: int = 0  # Of a network that takes tokens.
    optimizer: str = "sgd"
    learning_rate: float = 1e-4
    is_small: bool = False
    pretrained: str = ""  # Its name in timm. Such a network is pruned with one threshold.


LENET = Network(
    "lenet-300-100", "`lenet-300-100`", (1, 28, 28), 10, optimizer="adam", is_small=True
)
SMALL_CNN = Network("small-cnn", "`small-cnn`", (1, 28, 28), 10, is_small=True)
RESNET_18 = Network("resnet-18", "`resnet-18`", (3, 32, 32), 10)
RESNET_50 = Network("resnet-50", "ResNet-50", (3, 224, 224), 1000)
TRAINED = Network(
    "trained", "trained ResNet-50", (3, 224, 224), 1000, pretrained="resnet50.a1_in1k"
)
# At the usual rate its first update overshoots, and even PyTorch's two layouts disagree on it.
INCEPTION_V3 = Network("inception-v3", "InceptionV3", (3, 299, 299), 1000, learning_rate=1e-6)
MOBILENET_V2 = Network("mobilenet-v2", "MobileNetV2", (3, 224, 224), 1000)
DISTILBERT = Network("distilbert", "DistilBERT", (128,), 2, vocabulary=30522)
LSTM = Network("lstm-256", "LSTM of 256 units", (100, 128), 10)

MOMENTUM = 0.9

# Sparsities, in percent. The second build is timed only at the main ones.
LEVELS = (0, 25, 50, 75, 90, 95)
MAIN_LEVELS = (0, 75, 90, 95)
THREAD_LEVELS = (0, 90)
LOADING_LEVEL = 90

MIN_THREAD_GAIN = 1.7  # Of two threads over one.
MAX_MEMORY_SHARE = 0.6

WORK_TITLES = {"train": "Training", "float": "Float inference", "int8": "Int8 inference"}


@dataclass(frozen=True)
class Case:
    work: str  # A key of WORK_TITLES.
    network: Network
    batch: int
    # By sparsity, as multiples of the fastest peer's speed on the dense network.
    targets: dict[int, float] = field(default_factory=dict)
    compares_threads: bool = True

    @property
    def trains(self) -> bool:
        return self.work == "train"

    @property
    def name(self) -> str:
        return f"{self.work}-{self.network.name}" + ("" if self.trains else f"-b{self.batch}")

    @property
    def title(self) -> str:
        return f"{WORK_TITLES[self.work]}, {self.network.title}, batch {self.batch}"

    @property
    def levels(self) -> tuple[int, ...]:
        return MAIN_LEVELS if self.network.pretrained else LEVELS


FLOAT_TARGETS = {0: 0.9, 75: 1.8, 90: 3.2, 95: 4.5}
INT8_TARGETS = {0: 0.9, 75: 1.7, 90: 2.8, 95: 3.5}

CASES = {
    case.name: case
    for case in (
        Case("train", LENET, 60, {0: 1.3}, compares_threads=False),
        Case("train", SMALL_CNN, 128, {0: 1.7, 90: 3}, compares_threads=False),
        Case("train", RESNET_18, 64, {0: 1.05, 75: 2.7, 90: 5, 95: 7}),
        Case("train", RESNET_50, 8, {0: 1.05, 75: 2, 90: 3, 95: 4}),
        Case("train", INCEPTION_V3, 4, {0: 1, 75: 2, 90: 3}),
        Case("train", DISTILBERT, 8, {0: 1, 75: 1.8, 90: 2.8}),
        Case("float", RESNET_50, 1, FLOAT_TARGETS),
        Case("float", RESNET_50, 16, FLOAT_TARGETS),
        Case("float", TRAINED, 1, compares_threads=False),
        Case("float", DISTILBERT, 1, {0: 0.9, 75: 1.8, 90: 3}),
        Case("float", MOBILENET_V2, 1, {0: 0.9}, compares_threads=False),
        Case("float", LSTM, 1, {0: 0.9}, compares_threads=False),
        Case("float", LSTM, 16, {0: 0.9}, compares_threads=False),
        Case("int8", RESNET_50, 1, INT8_TARGETS),
        Case("int8", RESNET_50, 16, INT8_TARGETS),
    )
}
# The step whose memory and loading of photos are measured.
STUDIED = CASES["train-resnet-50"]
NETWORKS = {case.network.name: case.network for case in CASES.values()}
