"""The captioner, as tiny models of transformers' real classes that may say only "lake"."""

import pytest
import torch
import transformers

from tests.scenes import panorama
from world360.engine.training.captions import describe
from world360.errors import ModelError

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "<image>", "lake", "panorama"]
SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
EYE = SIZES | {"image_size": 16, "patch_size": 8}


def tokenizer():
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    return transformers.BertTokenizer(vocabulary, extra_special_tokens={"image_token": "<image>"})


def plain_captioner():
    text = SIZES | {"vocab_size": len(WORDS), "bos_token_id": 2, "sep_token_id": 3}
    model = transformers.BlipForConditionalGeneration(transformers.BlipConfig(text_config=text, vision_config=EYE))
    model.text_decoder.cls.predictions.bias.data[WORDS.index("lake")] = 100
    pictures = transformers.BlipImageProcessorPil(size={"height": 16, "width": 16})
    return model, transformers.BlipProcessor(pictures, tokenizer())


def chat_captioner():
    text = transformers.LlamaConfig(vocab_size=len(WORDS), **SIZES)
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(**EYE), text_config=text, image_token_index=5
    )
    template = "{% for part in messages[0].content %}{{ part.text or '<image>' }} {% endfor %}"
    pictures = transformers.CLIPImageProcessorPil(size={"shortest_edge": 16}, crop_size=16)
    processor = transformers.LlavaProcessor(
        pictures, tokenizer(), 8, "default", template, num_additional_image_tokens=1
    )
    return transformers.LlavaForConditionalGeneration(config), processor


@pytest.mark.parametrize("make", [plain_captioner, chat_captioner])
def test_the_caption_is_the_answer_alone(make, tmp_path):
    torch.manual_seed(0)
    model, processor = make()
    model.generation_config.suppress_tokens = [index for index, word in enumerate(WORDS) if word != "lake"]
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    assert set(describe(panorama(128), str(tmp_path)).split()) == {"lake"}


def test_a_folder_that_is_no_captioner_is_named(tmp_path):
    with pytest.raises(ModelError, match="cannot be loaded as an image-text-to-text model"):
        describe(panorama(128), str(tmp_path))
