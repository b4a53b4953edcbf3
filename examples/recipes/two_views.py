"""Two views of each image, as SimCLR and BYOL train on: python two_views.py IMAGE_FOLDER"""

import sys

import forebay
from forebay import transforms as T

view = [
    T.RandomResizedCrop(224),
    T.RandomHorizontalFlip(),
    T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2, 0.1)], p=0.8),
    T.RandomGrayscale(0.2),
]
views = T.Views([view, T.GaussianBlur(23)], [view, T.RandomSolarize(128, p=0.2)])
normalize = T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
train = forebay.Dataset(sys.argv[1])
loader = forebay.Loader(train, 16, shuffle=True, transform=[views, normalize], fields=["image"])
for ((one, other),) in loader:
    print(tuple(one.shape), tuple(other.shape))
print(loader.stats())
