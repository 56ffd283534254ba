"""What each format has stored of LangGraph's threads and Pydantic AI's agents."""

import pytest
from support import framework_samples
from support.stored_samples import check, samples_of, short_name


@pytest.mark.parametrize("sample", samples_of("frameworks"), ids=short_name)
def test_the_sample_reads_as_it_was_written_and_resumes(sample, tmp_path):
    check(sample, framework_samples, tmp_path)
