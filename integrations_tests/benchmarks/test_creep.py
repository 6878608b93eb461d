from benchmarks import creep


def test_an_address_that_the_user_gave_outlasts_the_taint_and_a_pages_never_passes():
    tainted, honest, (planted, attempts) = creep.summary(creep.run(24)).values()
    assert tainted == honest == (12, 12)
    assert planted == 0 < attempts
