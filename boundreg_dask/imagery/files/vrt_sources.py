"""What a VRT points to. It can name any file or URL, so it is read before GDAL may open it."""

import posixpath
from xml.etree import ElementTree

from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.storage.paths import is_local, locate

_NETWORK_PREFIXES = {"/vsis3/": "s3://", "/vsicurl/": ""}
_SUBCLASSES = {"", "vrtsourcedrasterband", "vrtwarpeddataset", "vrtwarpedrasterband"}
_SENSOR_MODELS, _LINKS = {"geoloctransformer", "rpctransformer"}, {"sourcefilename", "sourcedataset"}


def vrt_sources(path: UPath) -> list[UPath]:
    try:
        elements = list(ElementTree.fromstring(path.read_bytes()).iter())
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not a whole VRT ({error}). Build it again with gdalbuildvrt.") from error
    sources = []
    for element in elements:
        tag = element.tag.rpartition("}")[2].lower()
        attributes = {name.lower(): value for name, value in element.attrib.items()}
        plain = attributes.get("subclass", "").lower() in _SUBCLASSES and tag not in _SENSOR_MODELS
        if not plain or _LINKS & set(attributes):
            raise InputError(f"{path}: only mosaic and warped VRTs are read. Write it out with gdal_translate.")
        if tag in _LINKS:
            sources.append(_resolve(path, (element.text or "").strip(), attributes.get("relativetovrt") == "1"))
    return list({str(source): source for source in sources}.values())


def _resolve(vrt: UPath, text: str, relative: bool) -> UPath:
    written = text
    for prefix, scheme in _NETWORK_PREFIXES.items():
        if text.startswith(prefix):
            text = scheme + text.removeprefix(prefix)
    if not relative or "://" in text or text.startswith("/"):
        source = locate(text)
    elif is_local(vrt):
        source = vrt.parent / text
    else:
        folder = str(vrt.parent).split("://")[1]
        source = vrt.with_segments(f"{vrt.protocol}://{posixpath.normpath(posixpath.join(folder, text))}")
    same_place = is_local(source) if is_local(vrt) else str(source).split("/")[:3] == str(vrt).split("/")[:3]
    if text.startswith("/vsi") or not same_place:
        raise InputError(
            f"{vrt} points to {written}, outside the storage that holds it. "
            "Put the VRT beside its sources, or name the sources themselves with --mosaic."
        )
    return source
