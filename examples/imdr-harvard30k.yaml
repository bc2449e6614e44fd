# IMDR's settings on the glaucoma part of Harvard-30k, as fedquilt init --layout harvard30k drafts them. The
# encoders are frozen: add `frozen: false` to each modality to train them end to end, as the paper does.
name: harvard30k-glaucoma
data: Glaucoma
classes: ["no", "yes"]
model: {name: imdr, preset: paper}

modalities:
  fundus: {kind: image, encoder: resnet50, size: 448}
  oct: {kind: volume, encoder: resnet50, size: 256, axes: [0], slices: 16}

mapping:
  subjects:
    file: data_summary_glaucoma.csv
    id: filename
    id_pattern: '(.+)\.npz$'
    columns:
      label: glaucoma
      split: {column: use, values: {training: train}}
  modalities:
    fundus: {file: "*/{id}.npz", array: slo_fundus}
    oct: {file: "*/{id}.npz", array: oct_bscans}
