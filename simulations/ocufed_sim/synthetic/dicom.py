"""Writing a volume as a multi-frame Ophthalmic Tomography file."""

import datetime
from pathlib import Path
from typing import Any

from pydicom import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, OphthalmicTomographyImageStorage, generate_uid

from ocufed.messages import Array
from ocufed_sim.synthetic.scanners import Scanner


def write_volume(
    path: Path, volume: Array, scanner: Scanner, patient_id: str, side: str, date: datetime.date
) -> None:
    slices, rows, columns = volume.shape
    visit = [scanner.model, patient_id, date.isoformat()]
    measures = _item(
        PixelSpacing=[scanner.depth_pixel, round(scanner.width / columns, 6)],
        SliceThickness=scanner.gap,
    )
    file = _item(
        SOPClassUID=OphthalmicTomographyImageStorage,
        SOPInstanceUID=generate_uid(entropy_srcs=[*visit, side, "instance"]),
        SeriesInstanceUID=generate_uid(entropy_srcs=[*visit, side]),
        StudyInstanceUID=generate_uid(entropy_srcs=visit),
        Modality="OPT",
        ImageType=["ORIGINAL", "PRIMARY"],
        Manufacturer="Synthetic",
        ManufacturerModelName=scanner.model,
        SeriesDescription="Macular cube",
        PatientID=patient_id,
        ImageLaterality=side,
        StudyDate=f"{date:%Y%m%d}",
        AcquisitionDateTime=f"{date:%Y%m%d}100000",
        NumberOfFrames=slices,
        Rows=rows,
        Columns=columns,
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=8 * volume.itemsize,
        BitsStored=scanner.bits,
        HighBit=scanner.bits - 1,
        PixelRepresentation=0,
        SharedFunctionalGroupsSequence=[_item(PixelMeasuresSequence=[measures])],
        PerFrameFunctionalGroupsSequence=[_frame(index, scanner.gap) for index in range(slices)],
        PixelData=volume.tobytes(),
    )
    file.file_meta = FileMetaDataset()
    file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)


def _frame(index: int, gap: float) -> Dataset:
    return _item(
        FrameContentSequence=[_item(StackID="1", InStackPositionNumber=index + 1)],
        PlanePositionSequence=[_item(ImagePositionPatient=[0, 0, round(index * gap, 6)])],
    )


def _item(**tags: Any) -> Dataset:
    item = Dataset()
    for keyword, value in tags.items():
        setattr(item, keyword, value)
    return item
