"""What each format has stored of tenants, waits, schedules, endings, blobs, tables, batches and agents."""

import pytest
from support import feature_samples
from support.stored_samples import check, samples_of, short_name


@pytest.mark.parametrize("sample", samples_of("features"), ids=short_name)
def test_the_sample_reads_as_it_was_written_and_resumes(sample, tmp_path):
    check(sample, feature_samples, tmp_path)
