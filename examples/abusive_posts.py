"""Train a classifier on six forum posts to distinguish abusive posts from harmless ones."""

from nbfilter.naive_bayes import TextNB

POSTS = {
    "Thanks for the recipe, the bread came out lovely": "harmless",
    "Only a stupid clown would post this garbage": "abusive",
    "Could someone help me with my sourdough starter": "harmless",
    "Shut up, you pathetic idiot": "abusive",
    "What a lovely photo, thanks for sharing your garden": "harmless",
    "You are a worthless idiot and your advice is garbage": "abusive",
}

model = TextNB().fit(POSTS.keys(), POSTS.values())

new_posts = ["Lovely bread, thanks for your help", "What a stupid, pathetic clown"]
for post, label, probabilities in zip(
    new_posts, model.predict(new_posts), model.predict_proba(new_posts), strict=True
):
    print(f"{label} ({probabilities.max():.2f}): {post}")
