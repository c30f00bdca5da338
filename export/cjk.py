"""The characters of Chinese, Japanese and Korean, which figures and LaTeX tables need other fonts for."""

import re

CJK = re.compile("[\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff\ufe30-\ufe4f\uff01-\uffef\U00020000-\U000323af]")
