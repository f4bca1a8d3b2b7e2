"""The flags of the plans that hold nothing but preprocessing. Between them they use every choice and field."""

PICTURE_FLAGS = {
    "stretch": "--shape=Nx5x4x3 --preprocess=tf --resize=pillow-bilinear",
    "centre": "--shape=Nx5x4x3 --preprocess=torch --resize=pillow-nearest --fit=centre-crop",
    "bottom": "--shape=Nx2x6x3 --preprocess=caffe --resize=pillow-bicubic --fit=bottom-crop",
    "letterbox": "--shape=Nx6x3x3 --preprocess=unit --resize=opencv-linear --fit=letterbox:114 --input-layout=nchw",
    "grey": "--shape=Nx5x4x3 --preprocess=raw --resize=opencv-area --colour=grey",
    "numbers": "--shape=Nx5x4x3 --scale=1/64 --mean=1,2,3 --std=4,5,6 --resize=tf-bilinear --colour=bgr",
    "stored": "--shape=Nx5x4x3 --scale=1 --mean=100 --std=50 --resize=tf-bilinear",
}
