# IMDR's settings on GAMMA, as fedquilt init --layout gamma drafts them. The encoders are frozen:
# add `frozen: false` to each modality to train them end to end, as the paper does.
name: gamma
data: gamma
classes: [non, early, mid_advanced]
model: {name: imdr, preset: paper}

modalities:
  fundus: {kind: image, encoder: resnet50, size: 448}
  oct: {kind: volume, encoder: resnet50, size: 256, axes: [0], slices: 16}

mapping:
  subjects:
    file: glaucoma_grading_training_GT.xlsx
    id: data
    id_digits: 4
    columns:
      label: {one_hot: [non, early, mid_advanced]}
  modalities:
    fundus: {file: "multi-modality_images/{id}/{id}.jpg"}
    oct: {file: "multi-modality_images/{id}/{id}"}
