# CERD's settings on ADNI. The tables' columns here are a few of many, to show the form. This lists them all:
#   fedquilt init /path/to/adni --layout adni --out adni.yaml
name: adni
data: adni
classes: [CN, MCI, AD]
model: {name: cerd, preset: paper}

modalities:
  image: {columns: [ST29SV, ST88SV, ST24TA, ST83TA, ST24CV, ST83CV]}
  genomic: {kind: genotypes, features: 1024}
  clinical: {columns: [PTGENDER, PTEDUCAT]}
  biospecimen: {columns: [ABETA42, TAU, PTAU]}

mapping:
  id: PTID
  subjects:
    file: label.csv
    columns:
      label: {column: DIAGNOSIS, values: {1: CN, 2: MCI, 3: AD}}
      site: {column: PTID, pattern: '^(\d+)_S_'}
      split: {lists: PTID_splits.json, values: {training: train, testing: test}}
  modalities:
    image: {file: image/UCSFFSX7_*.csv, missing: [-4, -1], latest: EXAMDATE, ties: last}
    genomic: {file: genomic/genomic_merged.h5ad}
    clinical: {file: clinical/clinical_merged.csv, missing: [-4]}
    biospecimen: {file: biospecimen/biospecimen_merged.csv, missing: [-4]}
