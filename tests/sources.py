"""Writes datasets as their usual tools do, and reads them back."""

import io
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import forebay


def tar(members, format=tarfile.PAX_FORMAT):
    """`members` is a dict or a list of names and contents."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=format) as archive:
        for name, content in members.items() if isinstance(members, dict) else members:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def parquet(table, **options):
    file = io.BytesIO()
    pq.write_table(pa.table(table), file, **options)
    return file.getvalue()


def embedded(files, labels, classes, rows_per_group=7):
    """As Hugging Face's `datasets` writes images."""
    features = {"image": {"_type": "Image"}, "label": {"names": classes, "_type": "ClassLabel"}}
    table = pa.table({"image": [{"bytes": file, "path": None} for file in files], "label": labels})
    table = table.replace_schema_metadata(
        {"huggingface": json.dumps({"info": {"features": features}})}
    )
    return parquet(table, row_group_size=rows_per_group)


def samples(dataset, fields=None, batch_size=8, **options):
    """One epoch, as a list of values for each field."""
    options = {"output": "numpy", "decoded_cache": False, **options}
    batches = list(forebay.Loader(dataset, batch_size, fields=fields, **options))
    return [[value for part in field for value in part] for field in zip(*batches, strict=True)]
