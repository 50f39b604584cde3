"""OCT DICOM as scanners and converters write it, and a short way to see what we make of it."""

import copy
import functools

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate

from ocufed_client.preparing.flatten import prepare_b_scans
from ocufed_client.preparing.jobs import prepare_file
from ocufed_client.preparing.results import Prepared
from tests.client.phantom import Phantom

SHAPE, SPACING = (11, 96, 128), (0.06, 0.0125, 0.046875)
CENTRAL = [1, 3, 5, 7, 9]  # 0.12 mm apart


@functools.cache
def cube(seed=0):
    return Phantom().volume(SHAPE, SPACING, seed=seed)


@functools.cache
def expected(seed=0):
    """The prepared bytes of `cube`, reached without any file."""
    return prepare_b_scans(cube(seed)[CENTRAL], *SPACING[1:]).pixels.tobytes()


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def changed(dataset, **tags):
    """Set these tags, or remove those given as None."""
    for keyword, value in tags.items():
        dataset.pop(keyword, None)
        if value is not None:
            setattr(dataset, keyword, value)
    return dataset


def plain(volume=None, spacing=SPACING, **tags):
    """A simple writer's file, with everything at the top level."""
    volume = cube() if volume is None else volume
    dataset = item(
        SOPClassUID=uid.OphthalmicTomographyImageStorage,
        SOPInstanceUID=uid.generate_uid(),
        SeriesInstanceUID=uid.generate_uid(),
        Modality="OPT",
        PatientID="007",
        ImageLaterality="R",
        AcquisitionDateTime="20200304101500",
        ContentDate="20260101",
        PixelSpacing=list(spacing[1:]),
        SliceThickness=spacing[0],
        NumberOfFrames=len(volume),
        Rows=volume.shape[1],
        Columns=volume.shape[2],
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=8 * volume.itemsize,
        BitsStored=8 * volume.itemsize,
        PixelRepresentation=int(volume.dtype.kind == "i"),
        PixelData=volume.tobytes(),
    )
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return changed(dataset, **tags)


def spectralis(volume=None, spacing=SPACING, order=None, **tags):
    """With the structure of a Spectralis export. `order` is that of the frames in the file."""
    volume = cube() if volume is None else volume
    order = list(range(len(volume)) if order is None else order)
    gap, _, column_mm = spacing
    scale = 511 / (volume.shape[2] * column_mm)  # fundus pixels in a mm
    middle = (len(volume) - 1) / 2
    retina = [item(CodeValue="T-AA610", CodingSchemeDesignator="SRT", CodeMeaning="Retina")]
    localizer = {
        "ReferencedSOPClassUID": uid.OphthalmicPhotography8BitImageStorage,
        "ReferencedSOPInstanceUID": uid.generate_uid(),
        "PurposeOfReferenceCodeSequence": [item(CodeValue="121311", CodeMeaning="Localizer")],
    }

    def frame(index):
        row = 383.5 + (middle - index) * gap * scale
        content = item(FrameAcquisitionDateTime=f"202003041015{index % 60:02}", StackID="1")
        changed(content, InStackPositionNumber=index + 1, DimensionIndexValues=[1, index + 1])
        line = item(**localizer, ReferenceCoordinates=[row, 128.0, row, 639.0])
        position = item(ImagePositionPatient=[1.48, 0, round(1.48 + index * gap, 6)])
        return item(
            FrameContentSequence=[content],
            PlanePositionSequence=[position],
            OphthalmicFrameLocationSequence=[changed(line, OphthalmicImageOrientation="LINEAR")],
        )

    shared = item(
        ReferencedImageSequence=[item(**localizer)],
        FrameAnatomySequence=[item(AnatomicRegionSequence=retina, FrameLaterality="R")],
        PlaneOrientationSequence=[item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
        PixelMeasuresSequence=[item(SliceThickness=gap, PixelSpacing=list(spacing[1:]))],
    )
    dataset = plain(
        volume[order],
        PixelSpacing=None,
        SliceThickness=None,
        SpecificCharacterSet="ISO_IR 100",
        ImageType=["ORIGINAL", "PRIMARY"],
        StudyDate="20200304",
        Manufacturer="Heidelberg Engineering",
        ManufacturerModelName="Spectralis",
        InstitutionName="Eye hospital",
        StationName="Room 4",
        DeviceSerialNumber="12345",
        SeriesDescription="Volume IR",
        AnatomicRegionSequence=retina,
        InstanceNumber=1,
        ConcatenationUID=uid.generate_uid(),
        InConcatenationNumber=1,
        InConcatenationTotalNumber=1,
        ConcatenationFrameOffsetNumber=0,
        RefractiveStateSequence=[],
        HighBit=8 * volume.itemsize - 1,
        PresentationLUTShape="IDENTITY",
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=[frame(index) for index in order],
    )
    return changed(dataset, **tags)


def without(dataset, *sequences):
    """Remove these functional groups from every frame."""
    for frame in dataset.PerFrameFunctionalGroupsSequence:
        changed(frame, **dict.fromkeys(sequences))
    return dataset


def compressed(dataset, syntax, streams, **options):
    dataset.PixelData = encapsulate([bytes(stream) for stream in streams], **options)
    dataset["PixelData"].VR = "OB"
    dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def pieces(dataset):
    """One file a B-scan."""
    frames = np.frombuffer(dataset.PixelData, np.uint8).reshape(dataset.NumberOfFrames, -1)
    groups = dataset.pop("PerFrameFunctionalGroupsSequence", None)
    for index, frame in enumerate(frames):
        yield changed(
            copy.deepcopy(dataset),
            SOPInstanceUID=uid.generate_uid(),
            InstanceNumber=index + 1,
            NumberOfFrames=None,
            PerFrameFunctionalGroupsSequence=groups and [groups[index]],
            PixelData=frame.tobytes(),
        )


def save(dataset, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def outcomes(path):
    """For each volume in the file, what is prepared or else the reason."""
    found = prepare_file(path, for_prediction=False)
    return [one if isinstance(one, Prepared) else getattr(one, "reason", one) for one in found]
