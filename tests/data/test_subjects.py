import pytest
from helpers import sample_complex_normal, write_scan

from rcgan_jax.data.splits import split_scans
from rcgan_jax.errors import InputError
from rcgan_jax.io import digests


def write_scans(root, scans):
    """`scans` maps each file name to (seed, patient_id)."""
    for name, (seed, patient_id) in scans.items():
        write_scan(root / name, sample_complex_normal(seed, 1, 1, 8, 8), patient_id and {"patient_id": patient_id})


def list_split_names(root, stored=None):
    splits = split_scans(root, "", stored=stored)
    return {split: [str(scan.path.relative_to(root)) for scan in scans] for split, scans in splits.items()}


@pytest.mark.parametrize(
    "subjects",
    [
        [{f"sub-0{s}_run-{r}.h5": (10 * s + r, None) for r in range(3)} for s in (1, 2)],
        [{f"scan{s}{r}.h5": (s, None) for r in range(3)} for s in (1, 2)],
        [
            {f"a{s}.h5": (s, f"id{s}"), f"sub-{s}_a.h5": (s + 2, f"id{s}"), f"sub-{s}_b.h5": (s + 4, None)}
            for s in (1, 2)
        ],
    ],
    ids=["BIDS label", "identical content", "transitive"],
)
def test_a_subject_stays_in_one_split(tmp_path, subjects):
    write_scans(tmp_path, subjects[0] | subjects[1])
    assert sorted(filter(None, list_split_names(tmp_path).values())) == [sorted(scans) for scans in subjects]


@pytest.mark.parametrize(("patient_ids", "sizes"), [("PQPQ", [2, 2]), (["Anonymous", "xxxx"] * 2, [3, 1])])
def test_the_patient_id_of_a_fastmri_xml_header_groups_scans_unless_it_is_a_placeholder(tmp_path, patient_ids, sizes):
    for seed, patient_id in enumerate(patient_ids):
        header = f"<header><subjectInformation><patientID>{patient_id}</patientID></subjectInformation></header>"
        write_scan(tmp_path / f"{seed}.h5", sample_complex_normal(seed, 1, 1, 8, 8), ismrmrd_header=header)
    assert list(map(len, list_split_names(tmp_path).values())) == [*sizes, 0]


@pytest.mark.parametrize(("seed", "patient_id"), [(0, None), (3, "id")])
def test_a_validation_subject_is_removed_from_training_unless_a_run_resumes(tmp_path, caplog, seed, patient_id):
    first, second, validation = "multicoil_train/a.h5", "multicoil_train/b.h5", "multicoil_val/b.h5"
    write_scans(tmp_path, {first: (0, patient_id), second: (1, None), validation: (seed, patient_id)})
    assert list_split_names(tmp_path) == {"train": [second], "validation": [validation], "test": []}
    assert "1 train scan(s) are not used" in caplog.text
    stored = {"train": [first, second], "validation": [validation], "test": []}
    assert list_split_names(tmp_path, stored) == stored
    (tmp_path / second).unlink()
    with pytest.raises(InputError, match="every train scan, such as a.h5"):
        list_split_names(tmp_path)


def test_the_digest_of_a_large_file_detects_a_change_in_any_slice(tmp_path):
    path, slice_bytes = tmp_path / "scan", 2**19
    path.write_bytes(bytes(16 * slice_bytes))
    results = {digests.hash_files([path])}
    with path.open("rb+", buffering=0) as file:
        for _ in range(16):
            file.write(b"x" * slice_bytes)
            results.add(digests.hash_files([path]))
    assert len(results) == 17
