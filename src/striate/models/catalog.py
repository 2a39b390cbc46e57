"""The networks that have a short name, and the grammar of generated names. Listing them needs no torch."""

import re
from dataclasses import dataclass

DEFAULT_BACKBONE = "convnext_tiny.in12k_ft_in1k"
LARGE_BACKBONE = "convnext_base.fb_in22k_ft_in1k"
DISCRIMINATOR = "discriminator"
USER_MODULE = "user_module"
TORCHVISION_PREFIX = "torchvision."
SPATIAL_TRANSFORMER_PREFIX = "stn+"
IMAGENET_SIZE = 224
IMAGENET_CLASS_COUNT = 1000


@dataclass(frozen=True)
class CatalogEntry:
    """A named architecture. The counts hold for its native `size`, `class_count` and `channels`.

    Attributes:
        size: The native input size in pixels.
        multiply_adds: In convolutions and linear layers, for one image.
        reference: timm's name, or torchvision's after `TORCHVISION_PREFIX`. Empty if Striate defines the network.
    """

    name: str
    year: int
    size: int
    parameter_count: int
    multiply_adds: int
    reference: str = ""
    class_count: int = IMAGENET_CLASS_COUNT
    channels: int = 3

    @property
    def is_pretrained(self) -> bool:
        return bool(self.reference)


@dataclass(frozen=True)
class CompoundScale:
    """EfficientNet's depth and width multipliers, and its input size in pixels."""

    depth: float
    width: float
    resolution: int


CATALOG = (
    CatalogEntry("mlp", 1986, 28, 669_706, 668_672, class_count=10, channels=1),
    CatalogEntry("lenet5", 1998, 28, 61_706, 416_520, class_count=10, channels=1),
    CatalogEntry("alexnet", 2012, 224, 61_100_840, 714_188_480, "torchvision.alexnet"),
    CatalogEntry("alexnet_2012", 2012, 227, 60_965_224, 724_406_816),
    CatalogEntry("zfnet", 2013, 224, 62_357_608, 1_168_032_896),
    CatalogEntry("nin", 2013, 32, 966_986, 222_486_528, class_count=10),
    CatalogEntry("vgg16", 2014, 224, 138_357_544, 15_470_264_320, "vgg16.tv_in1k"),
    CatalogEntry("vgg19", 2014, 224, 143_667_240, 19_632_062_464, "vgg19.tv_in1k"),
    CatalogEntry("googlenet", 2014, 224, 6_624_904, 1_498_376_192, "torchvision.googlenet"),
    CatalogEntry("inception_v2", 2015, 224, 11_285_224, 2_032_600_064),
    CatalogEntry("inception_v3", 2015, 299, 23_834_568, 5_713_216_096, "inception_v3.tv_in1k"),
    CatalogEntry("inception_v4", 2016, 299, 42_679_816, 12_253_974_624, "inception_v4.tf_in1k"),
    CatalogEntry("inception_resnet_v1", 2016, 299, 22_756_328, 6_206_361_696),
    CatalogEntry("inception_resnet_v2", 2016, 299, 55_843_464, 13_155_794_016, "inception_resnet_v2.tf_in1k"),
    CatalogEntry("resnet18", 2015, 224, 11_689_512, 1_814_073_344, "resnet18.a1_in1k"),
    CatalogEntry("resnet34", 2015, 224, 21_797_672, 3_663_761_408, "resnet34.a1_in1k"),
    CatalogEntry("resnet50", 2015, 224, 25_557_032, 4_089_184_256, "resnet50.a1_in1k"),
    CatalogEntry("resnet101", 2015, 224, 44_549_160, 7_801_405_440, "resnet101.a1_in1k"),
    CatalogEntry("resnet152", 2015, 224, 60_192_808, 11_513_626_624, "resnet152.a1_in1k"),
    CatalogEntry("resnet20", 2015, 32, 269_722, 40_551_040, class_count=10),
    CatalogEntry("resnet32", 2015, 32, 464_154, 68_862_592, class_count=10),
    CatalogEntry("resnet44", 2015, 32, 658_586, 97_174_144, class_count=10),
    CatalogEntry("resnet56", 2015, 32, 853_018, 125_485_696, class_count=10),
    CatalogEntry("resnet110", 2015, 32, 1_727_962, 252_887_680, class_count=10),
    CatalogEntry("resnet1202", 2015, 32, 19_421_274, 2_829_238_912, class_count=10),
    CatalogEntry("plain20", 2015, 32, 269_722, 40_551_040, class_count=10),
    CatalogEntry("plain56", 2015, 32, 853_018, 125_485_696, class_count=10),
    CatalogEntry("resnext50", 2016, 224, 25_028_904, 4_230_479_872, "resnext50_32x4d.a1_in1k"),
    CatalogEntry("senet154", 2017, 224, 115_088_984, 20_688_363_520, "senet154.gluon_in1k"),
    CatalogEntry("densenet121", 2016, 224, 7_978_856, 2_834_161_664, "densenet121.ra_in1k"),
    CatalogEntry("squeezenet", 2016, 224, 1_235_496, 349_151_936, "torchvision.squeezenet1_1"),
    CatalogEntry("mobilenet_v1", 2017, 224, 4_231_976, 568_740_352, "mobilenetv1_100.ra4_e3600_r224_in1k"),
    CatalogEntry("mobilenet_v2", 2018, 224, 3_504_872, 300_774_272, "mobilenetv2_100.ra_in1k"),
    CatalogEntry("mobilenet_v3", 2019, 224, 5_483_032, 216_589_760, "mobilenetv3_large_100.ra_in1k"),
    CatalogEntry("shufflenet_v2", 2018, 224, 2_278_604, 144_907_992, "torchvision.shufflenet_v2_x1_0"),
    CatalogEntry("nasnet", 2017, 331, 88_753_150, 23_783_414_658, "nasnetalarge.tf_in1k"),
    CatalogEntry("xception", 2016, 299, 22_855_952, 8_357_403_496, "legacy_xception.tf_in1k"),
    CatalogEntry("efficientnet_b0", 2019, 224, 5_288_548, 385_814_752, "efficientnet_b0.ra_in1k"),
    CatalogEntry("efficientnet_b1", 2019, 240, 7_794_184, 686_802_832, "tf_efficientnet_b1.ns_jft_in1k"),
    CatalogEntry("efficientnet_b2", 2019, 260, 9_109_994, 993_561_872, "tf_efficientnet_b2.ns_jft_in1k"),
    CatalogEntry("efficientnet_b3", 2019, 300, 12_233_232, 1_827_141_392, "tf_efficientnet_b3.ns_jft_in1k"),
    CatalogEntry("efficientnet_b4", 2019, 380, 19_341_616, 4_393_771_024, "tf_efficientnet_b4.ns_jft_in1k"),
    CatalogEntry("efficientnet_b5", 2019, 456, 30_389_784, 10_266_384_752, "tf_efficientnet_b5.ns_jft_in1k"),
    CatalogEntry("efficientnet_b6", 2019, 528, 43_040_704, 19_067_593_536, "tf_efficientnet_b6.ns_jft_in1k"),
    CatalogEntry("efficientnet_b7", 2019, 600, 66_347_960, 37_745_884_192, "tf_efficientnet_b7.ns_jft_in1k"),
    CatalogEntry("convnext_tiny", 2022, 224, 28_589_128, 4_455_531_264, DEFAULT_BACKBONE),
)


def find_catalog_entry(name: str) -> CatalogEntry | None:
    """Return the entry whose short name or reference is `name`."""
    return next((entry for entry in CATALOG if name in (entry.name, entry.reference)), None)


def is_generated_name(name: str) -> bool:
    """Return whether `name` describes a network: a layer spec, a scaled EfficientNet or one with `stn+` in front."""
    return bool(re.fullmatch(r"stn\+.+|efficientnet_phi[\d.]+|.*[, ].*|(conv|dense)\d+(k\d+)?(s\d+)?", name))


def is_layer_spec(name: str) -> bool:
    """Return whether `name` lists layers, as `conv16,maxpool,dense64` does."""
    return is_generated_name(name) and not name.startswith(("efficientnet", SPATIAL_TRANSFORMER_PREFIX))


def parse_compound_scale(name: str) -> CompoundScale | None:
    """Return the scale that a name such as `efficientnet_phi1.5` describes, or None for any other name.

    One coefficient, phi, grows depth, width and resolution together. They are rounded as in the published networks:
    B1, B2, B3 and B4 are phi = 0.5, 1, 2 and 3.35.
    """
    match = re.fullmatch(r"efficientnet_phi(\d(\.\d+)?)", name)
    if match is None:
        return None
    phi = float(match[1])
    resolution = 20 * round(IMAGENET_SIZE * 1.15**phi / 20) if phi else IMAGENET_SIZE
    return CompoundScale(depth=round(1.2**phi, 1), width=round(1.1**phi, 1), resolution=resolution)
