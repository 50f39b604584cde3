"""Why a file is left out. Each reason is one fixed sentence, so that reasons can be counted."""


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
NO_RETINA = "no retina shows in its central B-scans; use another scan of that visit"
NEEDS_VENDOR_EXTRA = "a scanner's own format; to read it, run: pip install 'ocufed[vendor]'"

# These can change while the file stays the same, so such files are tried at every run.
TEMPORARY = (UNREADABLE, NEEDS_VENDOR_EXTRA)
