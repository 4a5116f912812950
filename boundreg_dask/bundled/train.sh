#!/usr/bin/env bash
# Train a bundled model again: train.sh roads|roads-accurate|fields|boundaries|pb DATA [options of `boundreg-dask train`]
# DATA holds massachusetts/train, fields_naip/train and bsds500/{train,val}, each with images/ and labels/.
set -euo pipefail
name=$1 data=$(realpath "$2") scratch=$(mktemp -d)
shift 2
trap 'rm -rf "$scratch"' EXIT

case $name in
  roads | roads-accurate)
    if [ "$name" = roads ]; then
      set -- --set copies=2 --set dark_asphalt=0.6 "$@"
    else
      set -- --preset accurate --set copies=3 --set dark_asphalt=0.4 --set samples=1600000 "$@"
    fi
    examples=$data/massachusetts/train task=centerlines
    origin="Massachusetts Roads (Mnih 2013), from MassGIS imagery and OpenStreetMap"
    terms="no licence stated" ;;
  fields)
    examples=$data/fields_naip/train task=boundaries
    set -- --set samples=300000 --set copies=1 "$@"
    origin="NAIP aerial images with the field labels of Radix (superlinear-ai/agoro-field-boundary-detector)"
    terms="MIT, copyright 2021 Radix; the imagery is public domain" ;;
  boundaries | pb)
    examples=$scratch task=boundaries
    if [ "$name" = pb ]; then set -- --preset pb "$@"; fi
    origin="BSDS500 train and val (Martin, Fowlkes, Tal and Malik 2001; Arbeláez, Maire, Fowlkes and Malik 2011), University of California, Berkeley"
    terms="for research and education"
    for kind in images labels; do
      mkdir "$scratch/$kind"
      ln -s "$data"/bsds500/{train,val}/$kind/* "$scratch/$kind"
    done ;;
  *) echo "There is no bundled model $name." >&2; exit 2 ;;
esac

boundreg-dask train "$examples/images" "$examples/labels" -o "$scratch/$name.boundreg" --task $task \
  --set "origin=$origin" --set "terms=$terms" "$@"
mv "$scratch/$name.boundreg" "$(dirname "$0")"
