#!/usr/bin/env bash
# Train a bundled model again: train.sh roads|roads-accurate|fields|boundaries|pb DATA [further options]
# All but pb need the extra `bank`, and roads learns from the bundled roads-accurate, so train that first.
# DATA holds massachusetts/train, places/train/*, fields_naip/train and bsds500/{train,val}, each with images/ and labels/.
set -euo pipefail
name=$1 data=$(realpath "$2") scratch=$(mktemp -d)
shift 2
trap 'rm -rf "$scratch"' EXIT

# Link a folder's images and labels into $scratch/0, but every Nth into $scratch/1, which a bank leaves out at first.
link_split() {
  local count=0 image part
  for image in "$1"/images/*; do
    part=$scratch/$((count++ % $2 == 1))
    mkdir -p "$part"/{images,labels}
    ln -s "$image" "$part/images"
    ln -s "$1/labels/$(basename "${image%.*}")".* "$part/labels"
  done
}
outlines=(learn-bank "$scratch"/0/{images,labels} --leave-out "$scratch"/1/{images,labels} --task boundaries)

case $name in
  roads | roads-accurate)
    # Every fourth tile of Massachusetts is left out at first, and so are three whole places.
    link_split "$data/massachusetts/train" 4
    places=("$scratch"/0/{images,labels} "$data"/places/train/{dubai,pardubice,japan}/{images,labels})
    for place in "$scratch/1" "$data"/places/train/{chateaugiron,santa_monica,vegas}; do
      places+=(--leave-out "$place"/{images,labels})
    done
    origin="Massachusetts Roads (Mnih 2013), from MassGIS imagery and OpenStreetMap; Dubai, from MBRSC imagery labelled by Humans in the Loop; Pardubice, from ČÚZK imagery and OpenStreetMap contributors; Châteaugiron, from IGN imagery and OpenStreetMap contributors; Las Vegas, from SpaceNet; Santa Monica, from NAIP chips of Ventura and others and the city's centerlines; Japan, from GSI"
    terms="Massachusetts: no licence stated; Dubai: CC0; Pardubice: CC BY 4.0 and ODbL; Châteaugiron: Licence Ouverte and ODbL; Las Vegas: CC BY-SA 4.0; Santa Monica: public domain imagery, chips CC BY 4.0, lines free to use; Japan: Public Data License 1.0"
    command=(learn-bank "${places[@]}")
    if [ "$name" = roads ]; then
      command+=(--teacher roads-accurate)
      origin+="; taught by roads-accurate, which began as torchvision's ResNet-18, trained on ImageNet"
      terms+="; ResNet-18 weights: BSD-3-Clause, from ImageNet images offered for non-commercial research"
    else
      command+=(--preset accurate)
    fi ;;
  fields)
    link_split "$data/fields_naip/train" 4
    command=("${outlines[@]}")
    origin="NAIP aerial images with the field labels of Radix (superlinear-ai/agoro-field-boundary-detector)"
    terms="MIT, copyright 2021 Radix; the imagery is public domain" ;;
  boundaries | pb)
    link_split "$data/bsds500/train" 1
    if [ "$name" = pb ]; then
      link_split "$data/bsds500/val" 1
      command=(train "$scratch"/0/{images,labels} --task boundaries --preset pb)
    else
      link_split "$data/bsds500/val" 2
      command=("${outlines[@]}" --preset accurate --set planes=bands --set trees=60 --set copies=0)
      command+=(--set target_reach=10 --set sparse=false)
    fi
    origin="BSDS500 train and val (Martin, Fowlkes, Tal and Malik 2001; Arbeláez, Maire, Fowlkes and Malik 2011), University of California, Berkeley"
    terms="for research and education" ;;
  *) echo "There is no bundled model $name." >&2; exit 2 ;;
esac

boundreg-dask "${command[@]}" -o "$scratch/$name.boundreg" --set "origin=$origin" --set "terms=$terms" "$@"
mv "$scratch/$name.boundreg" "$(dirname "$0")"
