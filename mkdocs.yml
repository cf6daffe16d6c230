site_name: rcgan_jax
site_description: Posterior sampling for imaging inverse problems, in JAX
theme:
  name: readthedocs

nav:
  - Overview: index.md
  - Reconstruct a scan:
      - mri.md
      - pretrained.md
      - scan_formats.md
  - Use the sampler in JAX:
      - python.md
      - export.md
      - official_checkpoints.md
  - Train:
      - training.md
      - mri_training.md
      - images.md
      - supn.md
      - dual_domain.md
  - Evaluate:
      - evaluation.md
      - comparison.md
      - feature_metrics.md
  - Scale:
      - scaling.md
      - launch.md
  - Extend:
      - own_problem.md
      - extending.md
      - architecture.md
  - Reference:
      - configs.md
      - api.md
      - results.md
      - speed.md
      - citation.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_if_no_docstring: true
            show_source: false
            show_signature_annotations: true
            separate_signature: true
            members_order: source
