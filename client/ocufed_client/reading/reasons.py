"""Fixed sentences, which can be counted, for why a file is skipped or what is assumed about it."""

from ocufed.scans import Modality


class Unusable(Exception):
    """A file or volume can't be used. The message is one of the reasons below."""


# Not a macular OCT volume.
NOT_A_SCAN = "not a DICOM file or a scanner file (.e2e, .vol, .fda)"
INDEX = "a DICOMDIR index, not a scan"
PHOTOGRAPH = "a fundus or SLO image, not an OCT volume"
ANGIOGRAPHY = "OCT angiography or an en face image, not a structural OCT volume"
ANALYSIS = "a segmentation or a thickness map, not an OCT volume"
DOCUMENT = "a report or a screenshot, not an OCT volume"
RAW_DATA = "a vendor's raw data; export the scan as standard OCT DICOM"
ZEISS_PRIVATE = "Zeiss's private, scrambled format; export the scan as standard OCT DICOM"
NOT_OCT = "DICOM, but not an OCT volume"
COLOUR = "a colour image; export the B-scans in grey"
NOT_RASTER = "a radial, circle or line scan, not a cube of parallel B-scans"
NOT_MACULA = "its header says that it shows the optic disc or another part, not the macula"
OTHER_PART = "its protocol names another part of the eye; site.yaml can include it by name"
LEFT_OUT = "left out by 'protocols' in site.yaml"
INCOMPLETE = "B-scans are missing, so the cube's centre is not there or can't be found; export all"
TOO_FEW = "fewer than five B-scans; export the whole cube, as one file or one series"

# The header lacks something, or contradicts itself.
NO_PATIENT = "no patient id; export it with PatientID filled in"
NO_EYE = "no eye; export it with ImageLaterality set to L or R"
EYE_CONFLICT = "its tags name both the left and the right eye; correct the laterality"
NO_DATE = "no valid date of acquisition; export it with AcquisitionDateTime or StudyDate"
NO_SPACING = "no pixel size; export it with PixelSpacing (depth first, in mm)"
ODD_SPACING = "its pixel size gives an impossible field; correct PixelSpacing (depth first, in mm)"
PLACEHOLDER_SPACING = "its pixel size is a converter's placeholder; use the original .e2e file"
NO_ORDER = "its B-scans have no clear order; export one volume a series, with positions or numbers"
NO_GAP = "no usable distance between B-scans; export it with positions or SpacingBetweenSlices"
FRAME_COUNT = "its header and its pixels disagree on the number of B-scans; export it again"

# The file or its pixels.
UNREADABLE = "could not be opened or read; check its permissions and the disk"
DAMAGED = "damaged or cut short; export it again"
TOO_LARGE = "its header claims more data than any OCT scanner makes; export it again"
COMPRESSION = "an unsupported compression; export it uncompressed, or as JPEG, JPEG-LS or JPEG 2000"
BLANK = "a central B-scan is blank (a constant image); export it again"
PARTLY_BLANK = "the lower part of a central B-scan is blank; export it again"
NEGATIVE = "a negative, or no B-scan at all; export it with the retina bright on black"
NO_RETINA = "no retina shows in its central B-scans; use another scan of that visit"
NEEDS_VENDOR_EXTRA = "a scanner's own format; to read it, run: pip install 'ocufed[vendor]'"

# What grading finds.
NOT_A_B_SCAN = "its pictures don't look like B-scans of a retina"
WEAK_SIGNAL = "the signal is too weak beside the noise"
SATURATED = "overexposed, so that its layers merge; export it with the scanner's usual contrast"
OUT_OF_FRAME = "the retina leaves the frame or is folded over, or a B-scan has lost it"
SIGNAL_GAP = "the signal is lost over a part of the retina, as in a blink or a shadow"
BLURRED = "the outer retina's bands can't be seen, as in a scan that is out of focus"
SEAM = "the picture breaks off along a B-scan, as it does when the eye moves"
COVERED = "a part of the retina is painted over; export it without labels or masks"
NOT_FLAT = "it could not be flattened, because Bruch's membrane was not found all along"
NO_FOVEA = "it shows no fovea, so it seems to be off the macula"

# Pictures, folders and arrays.
NOT_LISTED = (
    "a picture or an array that scans.csv does not list; a photograph also needs a study with "
    "forecast.modality: fundus"
)
MISSING = "listed, but there is no such file or folder; check the path and its letter case"
NO_PATH = "the row names no file"
UNKNOWN_FORMAT = "not PNG, JPEG, BMP, TIFF, .npy, NIfTI, DICOM or a scanner file (.e2e, .vol, .fda)"
OTHER_EYE = "its header names the other eye than its row does; correct the one that is wrong"
NO_PICTURES = "a folder with no pictures or DICOM volume directly in it; list the B-scans' folder"
SEVERAL_SERIES = "it holds several series or volumes; give each a folder or file, and a row"
MIXED_PICTURES = "its pictures differ in size or bit depth; keep only one volume's B-scans there"
MISSING_B_SCANS = "the numbers in its files' names have gaps, so B-scans are missing"
NOT_B_SCANS = "its pictures don't look like B-scans; give each photograph a row of its own"
SIDEWAYS = "its B-scans lie on their side; save them with the vitreous at the top"
UPSIDE_DOWN = "its B-scans look upside down; save them with the vitreous at the top"
NOT_NUMBERS = "an array of objects, colours or the like; save one array of plain numbers"
TOO_MANY_AXES = "it has more axes than one volume; save it as (B-scan, depth, width)"
UNCLEAR_AXES = (
    "the order of its axes is unclear; save it as (B-scan, depth, width) in .npy, as "
    "(width, depth, B-scan) in NIfTI, or as pictures"
)
ODD_LISTED_SIZE = "its sizes give an impossible field; correct depth_mm, width_mm and slice_gap_mm"
ODD_SIZE = "under 32 pixels a side, or over 64 million in all; export it at another size"
OVER_LIMITS = "over the limit of 1,024 B-scans, 4,096 × 2,048 pixels a B-scan, or 1 GB an array"
BLANK_PICTURE = "a blank (constant) image; export it again"
TOO_DARK = "a photograph that is nearly all black; use another of that visit"

# The key is the modality that the study or model uses.
OTHER_MODALITY: dict[Modality, str] = {
    "oct": "a photograph, which only a study or model with forecast.modality: fundus uses",
    "fundus": "an OCT scan, which a study or model with forecast.modality: fundus does not use",
}

# Assumptions about a scan that is used. Each completes a sentence such as "For 12 scans, ...".
ASSUMED_DEPTH_MM, ASSUMED_WIDTH_MM = 2.0, 6.0
ASSUMED_DEPTH = f"no depth_mm is given, so the picture is taken to be {ASSUMED_DEPTH_MM:g} mm deep"
ASSUMED_WIDTH = f"no width_mm is given, so the picture is taken to be {ASSUMED_WIDTH_MM:g} mm wide"
ASSUMED_GAP = "no slice_gap_mm is given, so the B-scans are taken to cover a square"
ASSUMED_AXES = (
    "two axes are of like length, so B-scans are taken to lie along the first axis of .npy and "
    "the last of NIfTI"
)
OTHER_PICTURES = "the folder also holds pictures of another size or name, which are left out"

# The image is too poor.
UNGRADABLE = frozenset(
    {BLANK, PARTLY_BLANK, NO_RETINA, SIDEWAYS, UPSIDE_DOWN, BLANK_PICTURE, TOO_DARK}
    | {WEAK_SIGNAL, SATURATED, OUT_OF_FRAME, SIGNAL_GAP, BLURRED, SEAM, NOT_FLAT, NO_FOVEA}
    | {COVERED}
)
# It is another kind of image.
UNFAMILIAR = frozenset(
    {PHOTOGRAPH, ANGIOGRAPHY, NOT_OCT, NOT_MACULA, NEGATIVE, NOT_B_SCANS, NOT_A_B_SCAN}
    | {OTHER_PART, *OTHER_MODALITY.values()}
)

# These can change while the file stays the same, so such files are tried at every run.
TEMPORARY = (UNREADABLE, NEEDS_VENDOR_EXTRA)
