"""Encoders for files that Pillow does not write by itself."""

import io

import pillow_heif
import pydicom
import tifffile


def encode_tiff(array, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, array, **options)
    return buffer.getvalue()


def encode_heic(image, **options):
    """Encode without registering a Pillow plugin."""
    buffer = io.BytesIO()
    pillow_heif.from_pillow(image).save(buffer, **options)
    return buffer.getvalue()


def encode_dicom(samples, photometric="MONOCHROME2", bits_stored=12, transfer_syntax=None, **attributes):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(samples, photometric, bits_stored)
    dataset.update(attributes)
    if transfer_syntax == pydicom.uid.RLELossless:
        dataset.compress(transfer_syntax)
    elif transfer_syntax:
        dataset.file_meta.TransferSyntaxUID = transfer_syntax
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()
