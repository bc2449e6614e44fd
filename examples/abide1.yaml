# ABIDE I (Di Martino et al. 2014; CC BY-NC-SA): the phenotypic table of the Preprocessed Connectomes Project,
# and FreeSurfer's tables as asegstats2table and aparcstats2table write them.
#   fedquilt simulate examples/abide1.yaml --set data=/path/to/abide1
name: abide1
description: Autism against typical development, at 17 sites
data: abide1
classes: [control, autism]

mapping:
  file: Phenotypic_V1_0b_preprocessed1.csv
  id: [SUB_ID, "Measure:volume", lh.aparc.thickness, rh.aparc.thickness]
  id_pattern: '_0*(\d+)$'  # UCLA_1_0051229 is subject 51229
  missing: [-9999]
  subjects:
    columns:
      label: {column: DX_GROUP, values: {1: autism, 2: control}}
      site: {column: SITE_ID, pattern: '^(.+)_\d$'}  # UM_1 and UM_2 are one site
  modalities:
    demographics:
      columns:
        SEX: {values: {1: male, 2: female}}
        HANDEDNESS_CATEGORY: {values: {Ambi: Mixed, L->R: Mixed}}
    mri_subcortical: {file: aseg_table.tsv}
    mri_thickness: {file: [lh.aparc_table_thickness.tsv, rh.aparc_table_thickness.tsv]}

# The ADOS and ADI-R scores are left out: the diagnosis is made from them.
modalities:
  demographics:
    columns:
      AGE_AT_SCAN: {unit: years, range: [5, 65]}
      SEX: {categories: [female, male]}
      HANDEDNESS_CATEGORY: {categories: [L, Mixed, R]}
  iq:
    columns: [FIQ, VIQ, PIQ]
  questionnaires:
    columns: [SRS_RAW_TOTAL, SCQ_TOTAL, AQ_TOTAL]
  mri_subcortical:
    columns:
      [Left-Lateral-Ventricle, Left-Inf-Lat-Vent, Left-Cerebellum-White-Matter, Left-Cerebellum-Cortex,
       Left-Thalamus-Proper, Left-Caudate, Left-Putamen, Left-Pallidum, 3rd-Ventricle, 4th-Ventricle,
       Brain-Stem, Left-Hippocampus, Left-Amygdala, CSF, Left-Accumbens-area, Left-VentralDC, Left-vessel,
       Left-choroid-plexus, Right-Lateral-Ventricle, Right-Inf-Lat-Vent, Right-Cerebellum-White-Matter,
       Right-Cerebellum-Cortex, Right-Thalamus-Proper, Right-Caudate, Right-Putamen, Right-Pallidum,
       Right-Hippocampus, Right-Amygdala, Right-Accumbens-area, Right-VentralDC, Right-vessel,
       Right-choroid-plexus, 5th-Ventricle, WM-hypointensities, non-WM-hypointensities, Optic-Chiasm,
       CC_Posterior, CC_Mid_Posterior, CC_Central, CC_Mid_Anterior, CC_Anterior, lhCortexVol, rhCortexVol,
       CortexVol, lhCorticalWhiteMatterVol, rhCorticalWhiteMatterVol, CorticalWhiteMatterVol, SubCortGrayVol,
       TotalGrayVol, SupraTentorialVol, IntraCranialVol]
  mri_thickness:
    columns:
      [lh_bankssts_thickness, lh_caudalanteriorcingulate_thickness, lh_caudalmiddlefrontal_thickness,
       lh_cuneus_thickness, lh_entorhinal_thickness, lh_fusiform_thickness, lh_inferiorparietal_thickness,
       lh_inferiortemporal_thickness, lh_isthmuscingulate_thickness, lh_lateraloccipital_thickness,
       lh_lateralorbitofrontal_thickness, lh_lingual_thickness, lh_medialorbitofrontal_thickness,
       lh_middletemporal_thickness, lh_parahippocampal_thickness, lh_paracentral_thickness,
       lh_parsopercularis_thickness, lh_parsorbitalis_thickness, lh_parstriangularis_thickness,
       lh_pericalcarine_thickness, lh_postcentral_thickness, lh_posteriorcingulate_thickness,
       lh_precentral_thickness, lh_precuneus_thickness, lh_rostralanteriorcingulate_thickness,
       lh_rostralmiddlefrontal_thickness, lh_superiorfrontal_thickness, lh_superiorparietal_thickness,
       lh_superiortemporal_thickness, lh_supramarginal_thickness, lh_frontalpole_thickness,
       lh_temporalpole_thickness, lh_transversetemporal_thickness, lh_insula_thickness,
       lh_MeanThickness_thickness, rh_bankssts_thickness, rh_caudalanteriorcingulate_thickness,
       rh_caudalmiddlefrontal_thickness, rh_cuneus_thickness, rh_entorhinal_thickness, rh_fusiform_thickness,
       rh_inferiorparietal_thickness, rh_inferiortemporal_thickness, rh_isthmuscingulate_thickness,
       rh_lateraloccipital_thickness, rh_lateralorbitofrontal_thickness, rh_lingual_thickness,
       rh_medialorbitofrontal_thickness, rh_middletemporal_thickness, rh_parahippocampal_thickness,
       rh_paracentral_thickness, rh_parsopercularis_thickness, rh_parsorbitalis_thickness,
       rh_parstriangularis_thickness, rh_pericalcarine_thickness, rh_postcentral_thickness,
       rh_posteriorcingulate_thickness, rh_precentral_thickness, rh_precuneus_thickness,
       rh_rostralanteriorcingulate_thickness, rh_rostralmiddlefrontal_thickness, rh_superiorfrontal_thickness,
       rh_superiorparietal_thickness, rh_superiortemporal_thickness, rh_supramarginal_thickness,
       rh_frontalpole_thickness, rh_temporalpole_thickness, rh_transversetemporal_thickness,
       rh_insula_thickness, rh_MeanThickness_thickness]
