"""Training one of a study's models, into a checkpoint and its record."""

import os
from pathlib import Path

from advcost.pni import find_noise_layers
from advcost.torch_state import get_default_device, use_seed
from advcost_loaders.files import hash_file
from advcost_loaders.models.weights import save_weights
from advcost_study import distributed
from advcost_study.networks import build_study_network
from advcost_study.store import RecordStore, Result
from advcost_study.study import Study
from advcost_study.training.loop import train_model


def compute_training_record(study: Study, name: str, compiled: bool = False) -> None:
    config, dataset = study.get_model_config(name).train, study.load_dataset(name)
    classes = dataset.get_split("test").classes
    root = study.params.parent
    store = RecordStore(study.output)
    start = study.network(config.start_from) if config.start_from else None
    with use_seed(config.seed, get_default_device()):
        network = build_study_network(
            config, study.get_dataset_config(name), classes, root, start=start
        )
    model, recipe = network.model, study.build_recipe(name) | {"fingerprint": dataset.fingerprint}
    source_names = [os.path.relpath(path, root) for path in network.source_paths]
    if file_digests := study.hash_input_files(name, source_names):
        recipe["files"] = file_digests
    for noise in find_noise_layers(model).values():
        noise.alpha.data *= config.dose

    def compute(directory: Path) -> Result:
        splits = dataset.splits["train"], dataset.splits["holdout"]
        if config.epochs:
            splits = dataset.get_split("train", config.images), dataset.get_split("holdout")
        costs = config.costs.build_matrix(classes) if config.costs else None
        metadata, history = train_model(
            model, config, costs, *splits, directory, f"train {name}", compiled
        )
        if distributed.is_leader():
            store.archive(weights_path := study.get_weights_path(name))
            save_weights(model, weights_path)
            metadata |= {
                "checkpoint": hash_file(weights_path),
                "classes": list(classes),
                "parameters": sum(value.numel() for value in model.parameters()),
                "noise_layers": list(find_noise_layers(model)),
            }
        return metadata, history

    store.get_or_compute(study.get_record_path(name), recipe, compute, force=True)
    study.clear_cache()
