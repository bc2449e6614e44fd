# UCI Heart Disease (Janosi, Steinbrunn, Pfisterer and Detrano; CC BY 4.0), as its four processed.*.data files.
#   fedquilt simulate examples/uci-heart.yaml --set data=/path/to/uci-heart
name: uci-heart
description: Coronary disease at angiography, at four hospitals
data: uci-heart
classes: [no_disease, disease]

modalities:
  clinical:
    columns:
      age: {unit: years, range: [18, 100]}
      sex: {categories: [female, male]}
      cp: {categories: [typical_angina, atypical_angina, non_anginal, asymptomatic]}
      trestbps: {unit: mmHg, range: [70, 220], missing: [0]}
      restecg: {categories: [normal, st_t_abnormal, lv_hypertrophy]}
  labs:
    columns:
      chol: {unit: mg/dL, range: [80, 650], missing: [0]}
      fbs: {categories: ["no", "yes"]}
  exercise:
    columns:
      thalach: {unit: beats/min, range: [50, 220]}
      exang: {categories: ["no", "yes"]}
      oldpeak: {unit: mm, range: [-3, 7]}
      slope: {categories: [up, flat, down]}
  fluoroscopy:
    columns:
      ca: {unit: vessels, range: [0, 3]}
  thallium:
    columns:
      thal: {categories: [normal, fixed_defect, reversible_defect]}

# One wide file per hospital, with no ids, and with a header in some copies only.
mapping:
  file: processed.{site}.data
  header: [age, sex, cp, trestbps, chol, fbs, restecg, thalach, exang, oldpeak, slope, ca, thal, num]
  numbered: true
  id_digits: 3
  missing: ["?"]
  subjects:
    columns:
      label: {column: num, values: {0: no_disease, 1: disease, 2: disease, 3: disease, 4: disease}}
  modalities:
    clinical:
      columns:
        sex: {values: {0: female, 1: male}}
        cp: {values: {1: typical_angina, 2: atypical_angina, 3: non_anginal, 4: asymptomatic}}
        restecg: {values: {0: normal, 1: st_t_abnormal, 2: lv_hypertrophy}}
    labs:
      columns:
        fbs: {values: {0: "no", 1: "yes"}}
    exercise:
      columns:
        exang: {values: {0: "no", 1: "yes"}}
        slope: {values: {1: up, 2: flat, 3: down}}
    thallium:
      columns:
        thal: {values: {3: normal, 6: fixed_defect, 7: reversible_defect}}
