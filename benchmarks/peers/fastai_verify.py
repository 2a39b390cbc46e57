"""fastai's check that each image opens. Usage: DIRECTORY"""

import sys

from fastai.vision.all import get_image_files, verify_images

print(len(verify_images(get_image_files(sys.argv[1]))))
