path: .
train: [train.txt, ../train.txt]
val: train.txt
nc: 2
names:
  0: ant
  1: bee
other: {a: [1, 2]}
