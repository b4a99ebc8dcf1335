"""The built-in datasets. docs/datasets.md gives their layouts and credits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from harness.data import plain, voc
from harness.data.coco import read_coco
from harness.data.download import Archive
from harness.data.folders import read_imagefolder
from harness.data.samples import Listing, Shares, Task
from harness.data.splits import DEFAULT_SHARES
from harness.data.yolo import read_yolo

Reader = Callable[[Path], Listing]
_HUB = "https://huggingface.co/datasets"
_AIDERV2 = "https://zenodo.org/records/10891054/files"


@dataclass(frozen=True)
class Builtin:
    """A dataset that goes by name."""

    name: str
    classes: tuple[str, ...]
    images: int
    """How many the complete dataset has."""
    task: Task = "classification"
    reader: Reader | None = None
    """None for a folder per class."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """Other names of its classes. Letter case and punctuation never matter."""
    shares: Shares = DEFAULT_SHARES
    """How it is split or, if it has its own splits, about how large they are."""
    trains_on_val: bool = False
    """Whether its own val images are training images by convention, so that a new val split is held out."""
    archives: tuple[Archive, ...] = ()
    page: str = ""
    """Where to get it by hand, if it has no archives."""
    generated: bool = False
    stand_in: bool = False


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


_VOC = "https://thor.robots.ox.ac.uk/pascal/VOC"
_VOC_CLASSES = _names("""aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person
    pottedplant sheep sofa train tvmonitor""")
_ALL = (
    Builtin(
        "eurosat",
        _names("""AnnualCrop Forest HerbaceousVegetation Highway Industrial Pasture PermanentCrop Residential River
            SeaLake"""),
        27_000,
        archives=(
            Archive(
                f"{_HUB}/torchgeo/eurosat/resolve/c877bcd43f099cd0196738f714544e355477f3fd/EuroSAT.zip",
                "c8fa014336c82ac7804f0398fcb19387",
            ),
        ),
    ),
    Builtin(
        "ucm",
        _names("""agricultural airplane baseballdiamond beach buildings chaparral denseresidential forest freeway
            golfcourse harbor intersection mediumresidential mobilehomepark overpass parkinglot river runway
            sparseresidential storagetanks tenniscourt"""),
        2_100,
        archives=(
            Archive(
                f"{_HUB}/torchgeo/ucmerced/resolve/7c5ef3454d9b1cccfa7ccde0c01fc8f00a45909a/UCMerced_LandUse.zip",
                "5b7ec56793786b6dc8a908e8854ac0e4",
            ),
        ),
    ),
    Builtin(
        "aid",
        _names("""Airport BareLand BaseballField Beach Bridge Center Church Commercial DenseResidential Desert Farmland
            Forest Industrial Meadow MediumResidential Mountain Park Parking Playground Pond Port RailwayStation Resort
            River School SparseResidential Square Stadium StorageTanks Viaduct"""),
        10_000,
        page="https://captain-whu.github.io/AID/",
    ),
    Builtin(
        "patternnet",
        _names("""airplane baseball_field basketball_court beach bridge cemetery chaparral christmas_tree_farm
            closed_road coastal_mansion crosswalk dense_residential ferry_terminal football_field forest freeway
            golf_course harbor intersection mobile_home_park nursing_home oil_gas_field oil_well overpass parking_lot
            parking_space railway river runway runway_marking shipping_yard solar_panel sparse_residential storage_tank
            swimming_pool tennis_court transformer_station wastewater_treatment_plant"""),
        30_400,
        archives=(
            Archive(
                f"{_HUB}/torchgeo/PatternNet/resolve/2dbd901b00e301967a5c5146b25454f5d3455ad0/PatternNet.zip",
                "96d54b3224c5350a98d55d5a7e6984ad",
            ),
        ),
    ),
    Builtin(
        "aider",
        _names("collapsed_building fire flooded_areas normal traffic_incident"),
        6_433,
        archives=(Archive("https://zenodo.org/records/3888300/files/AIDER.zip", None),),
    ),
    Builtin(
        "aiderv2",
        _names("Earthquake Fire Flood Normal"),
        16_723,
        aliases={"Wildfire": "Fire"},
        shares=(0.8, 0.1, 0.1),
        archives=(
            Archive(f"{_AIDERV2}/Train.zip", "25d0357a1d3c378fbbeb1a9c543d5a45", folder="Train"),
            Archive(
                f"{_AIDERV2}/Val.zip",
                "8fb4daca73b8ffb9c745a4dea721d08f",
                folder="Val",
                other_url=f"{_AIDERV2}/Validation.zip",
            ),
            Archive(f"{_AIDERV2}/Test.zip", "30d338e94dd0fbcc55ca67315981a900", folder="Test"),
        ),
    ),
    Builtin(
        "hrsc",
        ("ship",),
        1_061,
        "detection",
        voc.read_hrsc,
        shares=(436 / 1_061, 181 / 1_061, 444 / 1_061),
        page="https://aistudio.baidu.com/aistudio/datasetdetail/54106",
    ),
    Builtin(
        "ucas_aod",
        ("car", "plane"),
        1_510,
        "detection",
        plain.read_ucas_aod,
        aliases={"vehicle": "car", "airplane": "plane"},
        shares=(999 / 1_510, 111 / 1_510, 400 / 1_510),
        page="https://hyper.ai/datasets/5419",
    ),
    Builtin(
        "dior",
        _names("""airplane airport baseballfield basketballcourt bridge chimney dam expressway-service-area
            expressway-toll-station golffield groundtrackfield harbor overpass ship stadium storagetank tenniscourt
            trainstation vehicle windmill"""),
        23_463,
        "detection",
        voc.read_dior,
        shares=(0.45, 0.05, 0.5),
        trains_on_val=True,
        page="https://gcheng-nwpu.github.io/#Datasets",
    ),
    Builtin(
        "voc2007",
        _VOC_CLASSES,
        9_963,
        "detection",
        partial(voc.read_voc_year, year=2007),
        shares=(0.45, 0.05, 0.5),
        trains_on_val=True,
        archives=(
            Archive(f"{_VOC}/voc2007/VOCtrainval_06-Nov-2007.tar", "c52e279531787c972589f7e41ab4ae64"),
            Archive(f"{_VOC}/voc2007/VOCtest_06-Nov-2007.tar", "b6e924de25625d8de591ea690078ad9f"),
        ),
    ),
    Builtin(
        "voc2012",
        _VOC_CLASSES,
        11_540,
        "detection",
        partial(voc.read_voc_year, year=2012),
        shares=(0.45, 0.05, 0.5),
        archives=(Archive(f"{_VOC}/voc2012/VOCtrainval_11-May-2012.tar", "6cd6e144f989b92b3379bac3b3de84fd"),),
    ),
    Builtin(
        "ssdd",
        ("ship",),
        1_160,
        "detection",
        voc.read_ssdd,
        shares=(0.72, 0.08, 0.2),
        page="its authors",
        stand_in=True,
    ),
    Builtin(
        "nwpu_vhr10",
        plain.NWPU_CLASSES,
        800,
        "detection",
        plain.read_nwpu,
        archives=(
            Archive(
                f"{_HUB}/isaaccorley/vhr10/resolve/60ecc4be33609184e2224606858cd00b7daba8df/NWPU%20VHR-10%20dataset.zip",
                "6add6751469c12dd8c8d6223064c6c4d",
            ),
        ),
        stand_in=True,
    ),
    Builtin("harbours", ("ship",), 400, "detection", generated=True),
    Builtin("scenes", _names("fields lake road town"), 1_000, generated=True),
    Builtin("scenes_b", _names("airfield crossing forest island quarry tanks"), 1_500, generated=True),
)
BUILTINS = {dataset.name: dataset for dataset in _ALL}
FORMATS: dict[str, Reader] = {
    "imagefolder": read_imagefolder,
    "voc": voc.read_voc,
    "coco": read_coco,
    "yolo": read_yolo,
}
