"""The real model, for the sections that random weights would not serve."""

from tools.models import real


def real_model(type_name):
    try:
        return real.hub_smollm2(type_name)
    except real.Refused as refusal:
        if not real.SMOLLM2.exists():
            raise SystemExit(f"{refusal}\nRun .ci/deps ci for another copy.") from None
        print(f"The hub refused the model, so its weights come from {real.SMOLLM2.name}.")
        return real.requantized(real.SMOLLM2, type_name)
