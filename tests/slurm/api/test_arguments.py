"""A field of a wrong type gives InputError, and nothing is submitted."""

import attrs

import slurmgate


def test_each_field_refuses_a_wrong_type(site):
    def error_of(cluster, request):
        try:
            return slurmgate.run(cluster, request)
        except Exception as error:  # noqa: BLE001 (reported below, with the field's name)
            return error

    cluster, request = site.cluster(), site.request("true")
    errors = {
        f"Request.{name}": error_of(cluster, attrs.evolve(request, **{name: object()}))
        for name in attrs.fields_dict(slurmgate.Request)
    } | {
        f"Slurm.{name}": error_of(attrs.evolve(cluster, **{name: object()}), request)
        for name in attrs.fields_dict(slurmgate.Slurm)
    }
    assert not [f"{k}: {e!r}" for k, e in errors.items() if not isinstance(e, slurmgate.InputError)]
    assert not site.jobs()
