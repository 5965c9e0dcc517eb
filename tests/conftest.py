from hypothesis import HealthCheck, settings

# The same examples on every run. `--hypothesis-profile=deep` looks for new ones.
settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=40,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.register_profile(
    "deep", settings.get_profile("seeded"), derandomize=False, max_examples=400
)
settings.load_profile("seeded")
